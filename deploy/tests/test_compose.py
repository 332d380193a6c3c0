"""Runs what `docker-compose config` makes of each file."""

import json
import os

from containers import DEPLOY, IMAGE, Case, Client, Container, Host, eventually, run

SECRET = "the secret of the admin"


class Compose(Case):
    def up(self, file: str, **variables: str) -> list[Container]:
        """Returns the nodes, once all are healthy."""
        secrets = {"APOGEE_ADMIN_SECRET": SECRET, "APOGEE_PEER_SECRET": "what the peers prove"}
        environment = {"PATH": os.environ["PATH"], **secrets, **variables}
        command = ["docker-compose", f"--file={DEPLOY}/compose/{file}", "config", "--format=json"]
        services = json.loads(run(*command, env=environment))["services"]

        nodes = {name: Container(self, name) for name in services if "build" in services[name]}
        for name, node in nodes.items():
            self.assertEqual([it["target"] for it in services[name]["volumes"]], [IMAGE.volume])
            node.start(services[name]["environment"])
        for node in nodes.values():
            self.await_health(node)

        entrance = nodes.get("apogee") or Host(self, "apogee")
        if "apogee" not in nodes:
            settings = services["apogee"]["volumes"][0]["source"]
            self.spawn("haproxy", *entrance.enter, "haproxy", "-db", "-f", settings)
        for port in services["apogee"]["ports"]:
            address = (port["host_ip"], int(port["published"]))
            self.forward(address, port["target"], lambda: [entrance])
        return list(nodes.values())

    def await_health(self, node: Container) -> None:
        eventually("a healthy container", node.passes, IMAGE.health_check)

    def test_the_image_does_not_start_without_credentials(self) -> None:
        node = Container(self)
        node.start({})
        self.assertEqual(node.process.wait(), 1)
        self.assertIn("APOGEE_ADMIN_SECRET", (self.logs / f"{node.name}.log").read_text())
        self.assertFalse(node.passes(IMAGE.health_check))

    def test_one_node_serves_the_host_and_keeps_its_data(self) -> None:
        [node] = self.up("one.yaml")
        client = Client("127.0.0.1:9876", SECRET)
        client.send()
        self.assertFalse(Client("127.0.0.1:9876", "a wrong secret").can_send())
        self.assertEqual(node.exec("apogee consume orders --count 1").split(), client.sent)
        node.stop()
        node.start(node.environment)
        self.await_health(node)
        client.check_nothing_is_lost()

    def test_three_nodes_go_on_without_any_one(self) -> None:
        nodes = self.up("three.yaml")
        client = Client("127.0.0.1:9876", SECRET)
        eventually("a first send", client.can_send)
        for node in nodes:
            self.assertEqual(node.exec("apogee cluster status").count("follower"), 2)
            node.kill()
            eventually("a send without one node", client.can_send)
            node.start(node.environment)
            self.await_health(node)
        client.check_nothing_is_lost()

    def serves_other_containers(self, file: str) -> None:
        self.up(file, APOGEE_HOST="apogee")
        client = Client("apogee:9876", SECRET, Host(self))
        eventually("a first send", client.can_send)
        client.check_nothing_is_lost()

    def test_one_node_serves_other_containers(self) -> None:
        self.serves_other_containers("one.yaml")

    def test_three_nodes_serve_other_containers(self) -> None:
        self.serves_other_containers("three.yaml")
