"""The Python SDK. Run it only through `interop/grpc/run`, which keeps it to loopback."""

import os
import re
import subprocess
import time
import uuid
from contextlib import suppress

import pytest
from rocketmq import (
    ClientConfiguration,
    ConsumeResult,
    Credentials,
    FilterExpression,
    Message,
    MessageListener,
    Producer,
    PushConsumer,
    SimpleConsumer,
    TransactionChecker,
    TransactionResolution,
)
from rocketmq.grpc_protocol import FilterType
from rocketmq.v5.exception import ClientException

PATIENCE_SECONDS = 90
HOUR = 3600
IS_APACHE = os.environ["INTEROP_BROKER"] == "apache"


class Case:
    """A topic and a group of one name, and the clients to stop afterwards."""

    def __init__(self):
        self.name = f"python-{uuid.uuid4().hex[:8]}"
        self.clients = []
        self.port = int(os.environ["INTEROP_PORT"])
        self.node = None

    def start_own_node(self):
        command = [os.environ["INTEROP_NODE"], f"{os.environ['INTEROP_SCRATCH']}/{self.name}"]
        self.node = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.port = int(re.search(r"name server [\d.]+:(\d+)", self.node.stdout.readline())[1])

    def kill_own_node(self):
        self.node.kill()
        self.node.communicate()

    def configuration(self):
        return ClientConfiguration(f"127.0.0.1:{self.port + 7}", Credentials(), "", 30)

    def create(self, kind):
        command = [os.environ["INTEROP_CREATE"], str(self.port), self.name, kind]
        subprocess.run([*command, "--queues", "1"], check=True)

    def start(self, client):
        client.startup()
        self.clients.append(client)
        return client

    def producer(self, checker=None):
        return self.start(Producer(self.configuration(), [self.name], checker))

    def consumer(self, *expression):
        subscription = {self.name: FilterExpression(*expression)}
        return self.start(SimpleConsumer(self.configuration(), self.name, subscription, 5))

    def push_consumer(self, consume):
        listener = type("Listener", (MessageListener,), {"consume": staticmethod(consume)})()
        subscription = {self.name: FilterExpression()}
        return self.start(PushConsumer(self.configuration(), self.name, listener, subscription))

    def message(self, body, **fields):
        message = Message()
        message.topic, message.body = self.name, body
        for field, value in fields.items():
            setattr(message, field, value)
        return message


@pytest.fixture
def case():
    case = Case()
    yield case
    for client in case.clients:
        client.shutdown()
    if case.node:
        case.kill_own_node()


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def receive(consumer, count):
    got = []
    eventually(lambda: got.extend(consumer.receive(32, HOUR) or []) or len(got) >= count)
    return got


def bodies(messages):
    return [message.body for message in messages]


def test_message_arrives_intact_and_returns_until_it_is_acknowledged(case):
    case.create("NORMAL")
    sent = case.message("订单".encode(), tag="paid", keys="k1")
    sent.add_property("region", "east")
    receipt = case.producer().send(sent)
    consumer = case.consumer("paid")

    [first] = receive(consumer, 1)
    consumer.change_invisible_duration(first, 1)
    [second] = receive(consumer, 1)
    consumer.ack(second)

    assert (first.message_id, first.body, first.tag) == (receipt.message_id, sent.body, "paid")
    assert (first.keys, first.properties, first.corrupted) == ({"k1"}, {"region": "east"}, False)
    assert (second.message_id, second.delivery_attempt) == (receipt.message_id, 2)


def test_sql_filter_and_refusals(case):
    case.create("NORMAL")
    producer, consumer = case.producer(), case.consumer("amount > 100", FilterType.SQL)
    for amount in ("5", "150"):
        message = case.message(amount.encode())
        message.add_property("amount", amount)
        producer.send_async(message).result()

    assert bodies(receive(consumer, 1)) == [b"150"]
    with pytest.raises(ClientException, match="40011"):
        consumer.receive(1, 1)


def test_fifo_push_consumer_retries_in_place(case):
    case.create("FIFO")
    got = []

    def consume(message):
        got.append(message.body)
        return ConsumeResult.FAILURE if len(got) == 1 else ConsumeResult.SUCCESS

    producer = case.producer()
    for body in (b"1", b"2", b"3"):
        producer.send(case.message(body, message_group="key"))
    case.push_consumer(consume)

    eventually(lambda: got == [b"1", b"1", b"2", b"3"])


def test_delay_and_recall(case):
    case.create("DELAY")
    producer, due = case.producer(), int(time.time()) + 2
    recalled = producer.send(case.message(b"recalled", delivery_timestamp=due + HOUR))
    producer.send(case.message(b"kept", delivery_timestamp=due))

    assert producer.recall_message(case.name, recalled.recall_handle) == recalled.message_id
    assert bodies(receive(case.consumer(), 1)) == [b"kept"]
    assert time.time() >= due


def test_transactions_are_committed_or_recovered(case):
    case.create("TRANSACTION")

    class Checker(TransactionChecker):
        def check(self, message):
            if message.body == b"orphan":
                return TransactionResolution.COMMIT
            return TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED

    producer = case.producer(Checker())
    for body, decide in ((b"rolled back", "rollback"), (b"committed", "commit")):
        transaction = producer.begin_transaction()
        producer.send(case.message(body), transaction)
        getattr(transaction, decide)()
    producer.send(case.message(b"orphan"), producer.begin_transaction())

    assert bodies(receive(case.consumer(), 2)) == [b"committed", b"orphan"]


@pytest.mark.skipif(
    IS_APACHE and "INTEROP_DIFFERENCES" not in os.environ,
    reason="Apache's proxy creates no topic, and takes one with no type for a NORMAL one",
)
def test_first_send_creates_a_topic_for_every_kind(case):
    producer = case.producer()
    producer.send_async(case.message(b"low", priority=1)).result()
    producer.send_async(case.message(b"high", priority=3)).result()

    assert bodies(receive(case.consumer(), 2)) == [b"high", b"low"]


@pytest.mark.skipif(IS_APACHE, reason="Apache takes longer to start than a case waits")
def test_clients_carry_on_after_a_restart(case):
    case.start_own_node()
    case.create("NORMAL")
    producer, got = case.producer(), []
    case.push_consumer(lambda message: got.append(message.body) or ConsumeResult.SUCCESS)
    producer.send(case.message(b"before"))
    eventually(lambda: got)

    case.kill_own_node()
    case.start_own_node()

    def send():
        with suppress(Exception):
            return producer.send(case.message(b"after"))

    eventually(send)
    eventually(lambda: b"after" in got)
