"""Installs the chart on a real API server with its controllers. With no kubelet, no pod runs."""

import contextlib
import json
from typing import Any

from containers import DEPLOY, GATEWAY, Case, eventually, run

TOKEN = "of-the-test"


class Kubernetes(Case):
    def setUp(self) -> None:
        super().setUp()
        key, tokens, self.config = (self.folder / it for it in ["key", "tokens", "config"])
        run("openssl", "genrsa", "-out", key)
        tokens.write_text(f"{TOKEN},admin,1,system:masters\n")
        self.spawn("etcd", "etcd", f"--data-dir={self.folder}/etcd", "--unsafe-no-fsync")
        self.spawn(
            "api-server",
            *["kube-apiserver", "--etcd-servers=http://127.0.0.1:2379"],
            *[f"--cert-dir={self.folder}", f"--advertise-address={GATEWAY}"],
            *[f"--token-auth-file={tokens}", "--service-account-issuer=https://test"],
            *[f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"],
            "--service-cluster-ip-range=10.78.0.0/24",
        )
        eventually("a certificate", (self.folder / "apiserver.key").exists)
        authority = f"--certificate-authority={self.folder}/apiserver.crt"
        self.kubectl(f"config set-cluster test --server=https://{GATEWAY}:6443 {authority}")
        self.kubectl(f"config set-credentials test --token={TOKEN}")
        self.kubectl("config set-context test --cluster=test --user=test --namespace=shop")
        self.kubectl("config use-context test")
        eventually("a ready API server", self.is_ready)
        self.spawn(
            "controllers",
            *["kube-controller-manager", f"--kubeconfig={self.config}", "--secure-port=0"],
            *["--leader-elect=false", "--controllers=statefulset,serviceaccount"],
        )
        self.kubectl("create namespace shop")
        self.kubectl("label namespace shop pod-security.kubernetes.io/enforce=restricted")

    def kubectl(self, line: str) -> str:
        cache = f"--cache-dir={self.folder}/cache"
        return run("kubectl", f"--kubeconfig={self.config}", cache, *line.split())

    def is_ready(self) -> bool:
        with contextlib.suppress(AssertionError):
            return self.kubectl("get --raw /readyz") == "ok"
        return False

    def get(self, what: str) -> Any:
        return json.loads(self.kubectl(f"get {what} --output=json"))

    def names(self, kind: str) -> list[str]:
        return [it["metadata"]["name"] for it in self.get(kind)["items"]]

    def helm(self, *words: str) -> None:
        run("helm", f"--kubeconfig={self.config}", *words)

    def install(self, pods: int, *flags: str) -> None:
        """Pods appear only if the restricted standard admits them."""
        chart = [f"{DEPLOY}/helm/apogee", "--set=image.repository=apogee"]
        self.helm("upgrade", "--install", "apogee", *chart, *flags)
        expected = [f"apogee-{index + 1}" for index in range(pods)]
        eventually(f"the pods {expected}", lambda: self.names("pods") == expected)

    def test_a_release_keeps_its_secret_and_volumes_as_it_grows_and_goes(self) -> None:
        self.install(1, "--set=replicas=1")
        secret = self.get("secret apogee")["data"]
        self.install(3)
        labels = self.get("pod apogee-3")["metadata"]["labels"]
        self.assertEqual(labels["apps.kubernetes.io/pod-index"], "3")
        self.helm("uninstall", "apogee")
        self.assertEqual(self.names("pvc"), ["data-apogee-1", "data-apogee-2", "data-apogee-3"])
        self.install(3)
        self.assertEqual(self.get("secret apogee")["data"], secret)

    def test_the_production_values_are_admitted(self) -> None:
        # Only the Prometheus Operator knows that kind.
        values = f"--values={DEPLOY}/helm/examples/production.yaml"
        self.install(3, values, "--set=serviceMonitor.enabled=false")

    def test_the_single_values_get_their_node_ports(self) -> None:
        self.install(1, f"--values={DEPLOY}/helm/examples/single.yaml")
        ports = self.get("service apogee-external")["spec"]["ports"]
        self.assertEqual({it["nodePort"] for it in ports}, {30081, 30876, 30909, 30911})
