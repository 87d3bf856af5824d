"""Submits until the file `enough` exists, with clients that never retry. Prints the ids and the errors."""

import http.client
import json
import os
import subprocess
import threading
import time

deadline = time.monotonic() + 300
ids, errors = [], []


def over_http(connection):
    connection.request("POST", "/tasks?type=echo", b"hi")
    reply = connection.getresponse()
    body = reply.read()
    assert reply.status == 202, body
    return json.loads(body)["id"]


def on_a_new_connection():
    connection = http.client.HTTPConnection("127.0.0.1", 8080, timeout=60)
    try:
        return over_http(connection)
    finally:
        connection.close()


def by_the_command():
    done = subprocess.run(["taskd", "submit", "echo", "hi"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def keep_submitting(submit):
    while not os.path.exists("enough") and time.monotonic() < deadline:
        try:
            ids.append(submit())
        except Exception as error:
            errors.append(repr(error))
        time.sleep(0.005)


kept = [http.client.HTTPConnection("127.0.0.1", 8080, timeout=60) for _ in range(2)]
clients = [lambda: over_http(kept[0]), lambda: over_http(kept[1]), on_a_new_connection, by_the_command]
threads = [threading.Thread(target=keep_submitting, args=[client]) for client in clients]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()
print(json.dumps({"ids": ids, "errors": errors}))
