"""A reverse proxy on loopback, as people set one up: it ends TLS, strips a path and says who called."""

import http.server
import ssl
import subprocess
import threading
import uuid
from contextlib import closing, suppress
from http.client import HTTPException

from harness import until

PREFIX = "/tools/taskd"
OWN_HEADERS = {"host", "connection", "content-length", "transfer-encoding"}


def passed_on(headers):
    return {name: value for name, value in headers.items() if name.lower() not in OWN_HEADERS}


class Forwarder(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def ask_daemon(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self.path.startswith(f"{PREFIX}/"):
            return 404, {}, b""
        headers = passed_on(self.headers) | {"X-Forwarded-For": self.client_address[0]}
        try:
            with closing(self.server.upstream.connect()) as upstream:
                upstream.request(self.command, self.path.removeprefix(PREFIX), body or None, headers)
                reply = upstream.getresponse()
                return reply.status, passed_on(reply.headers), reply.read()
        except (OSError, HTTPException):
            return 502, {"Content-Type": "text/html"}, b"<h1>Bad gateway</h1>"

    def forward(self):
        status, headers, body = self.ask_daemon()
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_DELETE = forward

    def handle(self):
        with suppress(OSError):  # Browsers drop connections as they please.
            super().handle()


class TlsProxy(http.server.ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, daemon):
        super().__init__(("127.0.0.1", 0), Forwarder)
        self.upstream = daemon
        self.url = f"https://127.0.0.1:{self.server_port}{PREFIX}"
        pem = daemon.folder / "proxy.pem"
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=127.0.0.1"
        subprocess.run([*request.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pem)
        self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


def put_behind_proxy(daemon, browser):
    """Starts the daemon with the token that a proxy calls for. The test and the browser both use it."""
    secret = uuid.uuid4().hex
    daemon.env |= {
        "TASKD_SECURITY_TOKENS_OPERATOR_ROLE": "admin",
        "TASKD_SECURITY_TOKENS_OPERATOR_SECRET": secret,
    }
    plain_request = daemon.request

    def request(method, path, body=None, headers=None, **query):
        return plain_request(
            method, path, body, {"Authorization": f"Bearer {secret}"} | (headers or {}), **query
        )

    daemon.request = request
    proxy = TlsProxy(daemon.start())
    daemon.public_url = proxy.url
    browser.visit(daemon)
    browser.find("#token").send_keys(secret)
    browser.press("Sign in")
    until(lambda: not browser.texts("#token"))
    browser.get("about:blank")
    return proxy
