"""Runs what `helm template` renders, doing the part of the kubelet and of the controllers."""

import base64
import re
import threading
import time
from typing import Any

import yaml
from containers import DEPLOY, IMAGE, Case, Client, Container, Host, eventually, run

SECRET = "the secret of the admin"
DOMAIN = "shop.svc.cluster.local"
SECRETS = {"admin-secret": SECRET, "peer-secret": "what the peers prove"}


class Chart(Case):
    def setUp(self) -> None:
        super().setUp()
        self.pods: dict[int, Container] = {}
        self.ready: set[int] = set()
        self.services: set[str] = set()
        self.files = {"apogee-secrets": SECRETS}

    def apply(self, *flags: str) -> None:
        """Makes the Services, and starts the pods that are missing."""
        text = run(
            *["helm", "template", "mq", f"{DEPLOY}/helm/apogee", "--namespace=shop"],
            *["--set=image.repository=apogee", *flags],
        )
        objects = [it for it in yaml.safe_load_all(text) if it]
        [self.set] = [it for it in objects if it["kind"] == "StatefulSet"]
        self.pod = self.set["spec"]["template"]["spec"]
        [self.container] = self.pod["containers"]
        for it in objects:
            name = it["metadata"]["name"]
            if it["kind"] == "ConfigMap":
                self.files[f"map {name}"] = it["data"]
            elif it["kind"] == "Secret":
                made = {key: base64.b64decode(text).decode() for key, text in it["data"].items()}
                self.files.setdefault(name, made)
            elif it["kind"] == "Service" and name not in self.services:
                self.services.add(name)
                self.serve(name, it["spec"])

        spec = self.set["spec"]
        first = spec["ordinals"]["start"]
        for index in set(range(first, first + spec["replicas"])) - set(self.pods):
            name = f"{self.set['metadata']['name']}-{index}.{spec['serviceName']}.{DOMAIN}"
            self.pods[index] = Container(self, name)
            self.start(index)

    def serve(self, name: str, spec: dict[str, Any]) -> None:
        labels = self.set["spec"]["template"]["metadata"]["labels"]
        self.assertLessEqual(spec["selector"].items(), labels.items())
        if name == self.set["spec"]["serviceName"]:
            self.assertTrue(spec["publishNotReadyAddresses"])
            return
        names = ["mq.example.com", "node.example.com"] if "type" in spec else [f"{name}.{DOMAIN}"]
        ip = self.new_address(*names)
        targets = {port["name"]: port["containerPort"] for port in self.container["ports"]}
        for port in spec["ports"]:
            address = (ip, port.get("nodePort", port["port"]))
            self.forward(address, targets[port["targetPort"]], self.endpoints)

    def endpoints(self) -> list[Host]:
        return [self.pods[index] for index in self.ready.copy()]

    def start(self, index: int) -> None:
        pod = self.pods[index]
        environment: dict[str, str] = {}
        self.assertEqual(
            IMAGE.user, "{runAsUser}:{runAsGroup}".format(**self.pod["securityContext"])
        )
        mounts = {it["name"]: it["mountPath"] for it in self.container["volumeMounts"]}
        self.assertEqual(mounts["data"], IMAGE.volume)
        for volume in self.pod["volumes"]:
            secret = volume.get("secret", {}).get("secretName")
            for key, text in self.files[secret or f"map {volume['configMap']['name']}"].items():
                pod.write(f"{mounts[volume['name']]}/{key}", text)
        fields = {"metadata.labels['apps.kubernetes.io/pod-index']": str(index)}
        for it in self.container["env"]:
            value = it.get("value") or fields[it["valueFrom"]["fieldRef"]["fieldPath"]]
            environment[it["name"]] = re.sub(r"\$\((\w+)\)", lambda it: environment[it[1]], value)
        pod.start(environment)

    def passes(self, index: int, probe: str) -> bool:
        return self.pods[index].passes(self.container[probe]["exec"]["command"])

    def await_ready(self, *indexes: int) -> None:
        for index in indexes or self.pods:
            for probe in ["startupProbe", "livenessProbe", "readinessProbe"]:
                eventually(f"{probe} of pod {index}", self.passes, index, probe)
            self.ready.add(index)

    def replace(self, index: int, loses_disk: bool = False) -> None:
        self.ready.discard(index)
        if "lifecycle" in self.container:
            time.sleep(self.container["lifecycle"]["preStop"]["sleep"]["seconds"])
        self.pods[index].stop()
        if loses_disk:
            self.pods[index].new_volume()
        self.start(index)
        self.await_ready(index)

    def roll(self, client: Client, loses_disk: bool = False) -> None:
        """Replaces each pod while the client sends. No send may fail."""
        is_over, outcomes = threading.Event(), []

        def keep_sending() -> None:
            while not is_over.wait(0.05):
                outcomes.append(client.can_send())

        sender = threading.Thread(target=keep_sending)
        sender.start()
        try:
            for index in sorted(self.pods, reverse=True):
                self.replace(index, loses_disk)
        finally:
            is_over.set()
            sender.join()
        self.assertEqual(set(outcomes), {True})
        client.check_nothing_is_lost()

    def inside(self) -> Client:
        return Client(f"mq-apogee.{DOMAIN}:9876", self.files["mq-apogee"]["admin-secret"])

    def check_members(self, count: int) -> None:
        for pod in self.pods.values():
            self.assertEqual(pod.exec("apogee cluster status").count("follower"), count - 1)

    def test_a_group_forms_and_rolls_even_onto_new_disks(self) -> None:
        self.apply()
        self.await_ready()
        self.check_members(3)
        client = self.inside()
        client.send()
        self.roll(client)
        self.roll(client, loses_disk=True)

    def test_without_a_majority_a_pod_is_alive_and_not_ready(self) -> None:
        self.apply()
        self.await_ready()
        self.pods[2].kill()
        self.pods[3].kill()
        eventually("pod 1 is not ready", lambda: not self.passes(1, "readinessProbe"))
        self.assertTrue(self.passes(1, "livenessProbe"))
        self.start(3)
        self.await_ready(1, 3)

    def test_production_values_serve_from_outside_with_mutual_tls(self) -> None:
        def issue(name: str, *flags: str) -> None:
            key = f"-newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout {name}.key"
            line = f"openssl req -x509 {key} -out {name}.crt -subj /CN={name}"
            run(*line.split(), *flags, cwd=self.folder)

        issue("ca")
        signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:false"]
        names = f"subjectAltName=DNS:mq.example.com,DNS:*.mq-apogee-peers.{DOMAIN}"
        issue("client", *signed)
        client = Client(
            "mq.example.com:9876",
            SECRET,
            APOGEE_TLS_CA=self.folder / "ca.crt",
            APOGEE_TLS_CERT=self.folder / "client.crt",
            APOGEE_TLS_KEY=self.folder / "client.key",
        )

        def renew() -> None:
            issue("tls", *signed, "-addext", names)
            keys = ["ca.crt", "tls.crt", "tls.key"]
            self.files["apogee-tls"] = {key: (self.folder / key).read_text() for key in keys}

        renew()
        self.apply(f"--values={DEPLOY}/helm/examples/production.yaml")
        self.await_ready()
        self.check_members(3)
        client.run("topic create orders")
        client.send()
        self.assertFalse(Client("mq.example.com:9876", SECRET).can_send())
        # Members with the old certificate and the new one must believe each other.
        renew()
        self.roll(client)
        self.assertEqual(client.run("doctor"), "Nothing is wrong.\n")

    def test_one_node_serves_through_node_ports(self) -> None:
        self.apply(f"--values={DEPLOY}/helm/examples/single.yaml")
        self.await_ready()
        client = Client("node.example.com:30876", self.files["mq-apogee"]["admin-secret"])
        client.send()
        self.assertIn("node.example.com:30911", client.run("cluster status"))
        client.check_nothing_is_lost()

    def test_one_node_grows_to_five_and_shrinks_to_three(self) -> None:
        self.apply("--set=replicas=1")
        self.await_ready()
        client = self.inside()
        client.send()

        self.apply("--set=replicas=3")
        self.replace(1)
        self.await_ready()
        self.check_members(3)

        self.apply("--set=replicas=5")
        for index in [4, 5]:
            address = f"mq-apogee-{index}.mq-apogee-peers.{DOMAIN}:10912"
            self.pods[1].exec(f"apogee cluster add-replica {index} {address}")
            self.await_ready(index)
        self.check_members(5)

        for index in [5, 4]:
            self.ready.remove(index)
            self.pods[1].exec(f"apogee cluster remove-replica {index} --yes")
        self.apply("--set=replicas=3")
        for index in [5, 4]:
            self.pods.pop(index).stop()
        self.roll(client)
        self.check_members(3)
