"""Reads a topic through librdkafka, in the group of the same name, until its input ends. It appends what it does to a journal.

Arguments: ADDRESSES TOPIC PROTOCOL NAME JOURNAL.
"""
import sys
import threading

from confluent_kafka import Consumer

addresses, topic, protocol, name, path = sys.argv[1:]
journal = open(path, "ab", buffering=0)


def note(*words):
    journal.write((" ".join(map(str, (name, *words))) + "\n").encode())


def noting(verb):
    def callback(_, partitions):
        for p in partitions:
            note(verb, p.partition)

    return callback


consumer = Consumer({
    "bootstrap.servers": addresses, "group.id": topic, "group.protocol": protocol, "client.id": name,
    "auto.offset.reset": "earliest", "enable.metrics.push": False,
})
consumer.subscribe([topic], on_assign=noting("takes"), on_revoke=noting("yields"), on_lost=noting("yields"))
reading = threading.Thread(target=sys.stdin.read, daemon=True)
reading.start()
while reading.is_alive():
    message = consumer.poll(0.1)
    if message is None:
        continue
    if message.error():
        print(message.error(), file=sys.stderr)
    else:
        note("reads", message.partition(), message.value().decode())
note("stops")
consumer.close()
