"""A web that exists on loopback alone.

Every name resolves through `Resolver`, which knows only loopback addresses, so no request can leave
this machine even if the guard is broken.
"""

import contextlib
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from urllib.parse import parse_qsl, urlsplit

import pytest
import trio

PUBLIC = "127.0.0.2"  # The `dns` fixture has the guard take this one for a public address.


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        parts = urlsplit(self.path)
        self.query = dict(parse_qsl(parts.query))
        self.server.requests.append(self)
        with contextlib.suppress(ConnectionError):
            self.server.routes.get(parts.path, lambda r: r.reply(status=404))(self)

    def reply(self, body=b"", status=200, **headers):
        self.send_response(status)
        for name, value in {"content_type": "text/html", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else body.encode())

    def log_message(self, *args):
        pass


class Site(ThreadingHTTPServer):
    daemon_threads = False

    def __init__(self, address, port):
        super().__init__((address, port), Handler)
        self.port = self.server_address[1]
        self.url = f"http://{address}:{self.port}"
        self.routes = {}
        self.requests = []

    def server_bind(self):
        self.socket.bind(self.server_address)  # Without the base class's reverse look-up.
        self.server_address = self.socket.getsockname()

    def add(self, path, *args, **options):
        self.routes[path] = lambda request: request.reply(*args, **options)
        return self.url + path


@pytest.fixture
def serve():
    def start(address="127.0.0.1", port=0, certificate=None):
        site = stack.enter_context(Site(address, port))
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            site.socket = context.wrap_socket(site.socket, server_side=True)
        threading.Thread(target=site.serve_forever, args=[0.005]).start()
        stack.callback(site.shutdown)
        return site

    with contextlib.ExitStack() as stack:
        yield start


class Resolver(trio.abc.HostnameResolver):
    def __init__(self):
        self.answers = {}  # For each name, its successive answers; the last one repeats.

    async def getaddrinfo(self, host, port, family=0, type=0, proto=0, flags=0):
        answers = self.answers.get(host.decode())
        if not answers:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        addresses = answers.pop(0) if len(answers) > 1 else answers[0]
        assert all(ip_address(a.removeprefix("::ffff:")).is_loopback for a in addresses)
        families = {False: socket.AF_INET, True: socket.AF_INET6}
        return [(families[":" in a], socket.SOCK_STREAM, 6, "", (a, port or 0)) for a in addresses]

    async def getnameinfo(self, sockaddr, flags):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")


@pytest.fixture
async def dns(monkeypatch):
    from actors.research import _guard, _http

    real = _guard.is_public
    monkeypatch.setattr(_guard, "is_public", lambda a: str(a) == PUBLIC or real(a))
    monkeypatch.setattr(_http, "RETRY_PAUSES_S", (0, 0))
    resolver = Resolver()
    trio.socket.set_custom_hostname_resolver(resolver)
    return resolver.answers


@pytest.fixture
def public(serve, dns):
    return serve(PUBLIC)


@pytest.fixture
def notes(tmp_path):
    """A small folder in which two of three notes are about tides."""
    folder = tmp_path / "my notes"
    folder.mkdir()
    (folder / "tides.md").write_text(
        "# Spring tides\n\n"
        "A spring tide comes twice a month, when the sun and the moon pull along one line.\n\n"
        "## Neaps\n\n"
        "Between two spring tides comes a neap, at which the range of the water is smallest.\n"
    )
    (folder / "harbour.html").write_text(
        "<title>The harbour</title><nav>Home, spring tide tables, contact.</nav>"
        "<p>The quay floods on a spring tide if the wind has stood in the west for a day.</p>"
    )
    (folder / "bread.txt").write_text("Knead the dough until it is smooth, and let it rise.\n")
    return folder
