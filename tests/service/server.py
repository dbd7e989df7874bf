"""A running `trivet serve`, and plain HTTP to it."""

import http.client
import json
import re
import signal
import socket
import subprocess
import time


def wait_for(condition, seconds=120):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


def events(response):
    """The JSON events of a stream, which must end with [DONE] or an error."""
    event = {}
    for line in response:
        if line == b"data: [DONE]\n":
            return
        if line.startswith(b"data: "):
            event = json.loads(line[6:].decode())
            yield event
    assert "error" in event, "the stream broke off"


class Server:
    def __init__(self, command, folder, env=None):
        self.socket = folder / "socket"
        self.log_path = folder / "log"
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(
                [*map(str, command), "--socket", self.socket], stdout=log, stderr=log, env=env
            )

    def log(self):
        return self.log_path.read_text()

    def wait_until_ready(self):
        wait_for(lambda: "ready on" in self.log() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        wait_for(lambda: self.get("/health")[0] == 200)
        return self

    def stop(self):
        self.process.send_signal(signal.SIGINT)  # SIGTERM would wait for open streams
        return self.process.wait(30)

    @property
    def port(self):
        return int(re.search(r"http://\S+:(\d+)", self.log())[1])

    def connect(self, *, tcp=False):
        client = socket.socket(socket.AF_INET if tcp else socket.AF_UNIX)
        client.settimeout(120)
        client.connect(("127.0.0.1", self.port) if tcp else str(self.socket))
        return client

    def send(self, path, body=None, *, headers=None, tcp=False):
        """POSTs a body of bytes or JSON, or GETs. Returns the connection, with its reply unread."""
        connection = http.client.HTTPConnection("trivet")
        connection.sock = self.connect(tcp=tcp)
        payload = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request("GET" if body is None else "POST", path, payload, headers or {})
        return connection

    def post(self, path, body, **options):
        """The status and the JSON of the reply."""
        response = self.send(path, body, **options).getresponse()
        return response.status, json.loads(response.read().decode())

    def get(self, path, **options):
        return self.post(path, None, **options)

    def answer(self, path, body):
        status, reply = self.post(path, body)
        assert status == 200, reply
        return reply

    def stream(self, path, body):
        """Sends at once, and yields the events as they come. Closing it closes the connection."""
        response = self.send(path, {**body, "stream": True}).getresponse()
        assert response.status == 200, response.read()
        return events(response)

    def health(self):
        return self.get("/health")[1]
