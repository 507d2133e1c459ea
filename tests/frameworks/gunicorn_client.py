"""Sends 20 requests a second to gunicorn_job.py, for ever:  gunicorn_client.py SOCKET"""

import collections
import http.client
import itertools
import socket
import sys
import time
import uuid

WORKERS, PAUSE = 2, 0.05


class UnixConnection(http.client.HTTPConnection):
    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(sys.argv[1])


def fetch_report(customer):
    """Returns the pid of the worker that answered."""
    connection = UnixConnection("localhost")
    try:
        connection.request("GET", f"/reports/{customer}", headers={"X-Request-Id": uuid.uuid4().hex})
        response = connection.getresponse()
        response.read()
        assert response.status == 200, response.status
        return response.headers["X-Worker"]
    finally:
        connection.close()


def wait_for_server():
    while True:
        try:
            return fetch_report(0)
        except (FileNotFoundError, ConnectionRefusedError):
            time.sleep(PAUSE)


def main():
    wait_for_server()
    served, is_ready = collections.Counter(), False
    for customer in itertools.count():
        served[fetch_report(customer)] += 1
        if not is_ready and len(served) == WORKERS and min(served.values()) >= 10:
            is_ready = True
            print("ready", flush=True)
        time.sleep(PAUSE)


if __name__ == "__main__":
    main()
