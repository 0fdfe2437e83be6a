import gzip
import ssl
import subprocess
import time
import tracemalloc
import zlib

import httpx
import pytest
import trio

from actors.research import _http, fetch_page
from actors.research._values import PAGE_BYTES_MAX, SourceError
from tests.actors.research.conftest import PUBLIC

TEXT = {"content_type": "text/plain"}
STORY = [
    f"On day {day} the keeper climbed the {day + 90} steps, trimmed wick number {day}, and wrote "
    f"down that {day * 3} ships had passed the point before the fog came in from the sea."
    for day in range(1, 6)
]


async def test_article_is_kept_with_its_headings_and_the_furniture_is_dropped(public):
    paragraphs = "".join(f"<p>{text}<sup>[1]</sup></p>" for text in STORY)
    url = public.add(
        "/story",
        "<html><head><title>The light &amp; the fog</title><script>track()</script></head><body>"
        f"<article><h2>The keeper</h2>{paragraphs}</article>"
        "<div class='sidebar'><p>Subscribe to our newsletter for many more such offers.</p></div>",
    )
    page = await fetch_page(public.add("/old", status=301, location="story"))
    assert (page.url, page.title) == (url, "The light & the fog")
    assert page.text == "\n\n".join(["## The keeper", *STORY])


@pytest.mark.parametrize(
    ("text", "encoding", "header", "meta"),
    [
        ("Un café à 3 €.", "cp1252", "; charset=iso-8859-1", ""),
        ("Un café à 3 €.", "utf-8", "; charset=iso-8859-1", ""),
        ("Un café à 3 €.", "utf-8", "; charset=nonsense", ""),
        ("Un café à 3 €.", "utf-8", "; charset=hex", ""),
        ("Un café à 3 €.", "utf-16", "; charset=utf-8", ""),
        ("Маяк горит.", "koi8-r", "; charset=koi8-r", "<meta charset=cp1251>"),
        ("Маяк горит.", "cp866", "; charset=ibm866", ""),
        ("Příliš žluťoučký kůň.", "iso8859-2", "", "<meta charset=iso-8859-2>"),
        ("灯台の光。", "shift_jis", "", "<meta charset='Shift_JIS'>"),
    ],
)
async def test_charset_comes_from_the_mark_the_header_or_the_page(
    public, text, encoding, header, meta
):
    body = f"<html>{meta}<p>{text}</p>".encode(encoding)
    page = await fetch_page(public.add("/", body, content_type="text/html" + header))
    assert page.text == text


async def test_page_cannot_drive_the_terminal(public):
    nasty = "a\x1b]0;x\x07b\x1b[31mc\x9bd\u202ee&#27;f&#x202e;g" + " and so on" * 20
    page = await fetch_page(public.add("/", f"<title>{nasty}</title><p>{nasty}</p>"))
    assert page.text.startswith("a]0;xbcdefg and")
    assert page.title.startswith("a]0;xbcdefg and")


@pytest.mark.parametrize(("name", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
async def test_compressed_page_is_read_but_a_bomb_is_not_unpacked(public, name, pack):
    url = public.add("/", pack(b"Small."), content_encoding=name, **TEXT)
    assert (await fetch_page(url)).text == "Small."
    url = public.add("/", pack(bytes(5 * PAGE_BYTES_MAX), 1), content_encoding=name, **TEXT)
    tracemalloc.start()
    try:
        with pytest.raises(SourceError, match="limit of 20 MiB"):
            await fetch_page(url)
        assert tracemalloc.get_traced_memory()[1] < 3 * PAGE_BYTES_MAX
    finally:
        tracemalloc.stop()


def endless(chunk, pause_s=0, **options):
    def route(request):
        request.reply(**options)
        while True:
            request.wfile.write(chunk)
            time.sleep(pause_s)

    return route


async def test_endless_body_stops_at_the_cap(public):
    public.routes["/"] = endless(b"x" * 65536)
    with pytest.raises(SourceError, match="limit of 20 MiB"):
        await fetch_page(public.url)


async def test_body_of_a_redirect_is_not_read(public):
    public.routes["/"] = endless(b"x", 0.01, status=302, location=public.add("/a", "Here.", **TEXT))
    assert (await fetch_page(public.url)).text == "Here."


async def test_server_that_drips_meets_the_total_deadline(public, monkeypatch):
    monkeypatch.setattr(_http, "DEADLINE_S", 0.3)
    public.routes["/"] = endless(b"x", 0.01)
    with pytest.raises(SourceError, match=r"limit of 0\.3 s"):
        await fetch_page(public.url)


@pytest.mark.parametrize(
    ("reply", "complaint", "requests"),
    [
        ({"status": 404}, "404 Not Found", 1),
        ({"status": 503}, "503 Service Unavailable", 3),
        ({"status": 302, "location": "/"}, "redirects more than 10 times", 11),
        ({"status": 302, "location": "http://a.test:port/"}, "malformed", 1),
        ({"status": 302, "location": "http://gone.test/"}, "gone.test was not found", 1),
        ({"content_type": "application/pdf"}, "application/pdf, not text", 1),
        ({"body": bytes(range(256))}, "not text", 1),
        ({"body": b"junk", "content_encoding": "gzip"}, "damaged", 1),
        ({"body": b"junk", "content_encoding": "br"}, "not asked for", 1),
        ({"body": b"half", "content_length": "8"}, "connection failed", 3),
    ],
)
async def test_failure_names_its_cause_and_only_a_passing_one_is_retried(
    public, reply, complaint, requests
):
    with pytest.raises(SourceError, match=f"cannot read {public.url}/: .*{complaint}"):
        await fetch_page(public.add("/", **reply))
    assert len(public.requests) == requests


@pytest.mark.parametrize(
    ("header", "wait_s"), [("45", 45), ("Thu, 01 Jan 2099 00:00:40 GMT", 40), ("soon", 0)]
)
async def test_the_wait_that_a_server_asks_for_is_kept(monkeypatch, autojump_clock, header, wait_s):
    tries = []
    headers = {"retry-after": header, "date": "Thu, 01 Jan 2099 00:00:00 GMT"}

    async def answer(url, *_):
        tries.append(trio.current_time())
        return await _http._read(url, httpx.Response(429, headers=headers))

    monkeypatch.setattr(_http, "_follow", answer)
    with pytest.raises(SourceError, match="429"):
        await _http.get("http://127.0.0.1/", allow_private=False)
    assert tries == [0, wait_s or 0.5, 2 * wait_s or 2.5]


async def test_a_wait_of_over_a_minute_is_reported_and_not_cut_short(public):
    with pytest.raises(SourceError, match="asks for a wait of 3,600 s"):
        await fetch_page(public.add("/", status=503, retry_after="3600"))
    assert len(public.requests) == 1


async def test_certificate_is_checked_against_the_name(serve, dns, tmp_path, monkeypatch):
    pem = tmp_path / "site.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    options = ["-addext", "subjectAltName=DNS:site.test", "-keyout", pem, "-out", pem]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    monkeypatch.setattr(_http, "_tls", lambda: ssl.create_default_context(cafile=pem))
    site = serve(PUBLIC, certificate=pem)
    site.add("/", "Sealed.", **TEXT)
    dns.update({"site.test": [[PUBLIC]], "other.test": [[PUBLIC]]})
    assert (await fetch_page(f"https://site.test:{site.port}/")).text == "Sealed."
    with pytest.raises(SourceError, match="Hostname mismatch"):
        await fetch_page(f"https://other.test:{site.port}/")


async def test_long_page_is_abridged_to_what_is_asked_about(public):
    needle = "## Puffins\n\nPuffins nest in burrows on the cliff."
    url = public.add("/", "\n\n".join([*STORY * 150, needle]), **TEXT)
    about, start = await fetch_page(url, "puffin"), await fetch_page(url)
    assert about.abridged and len(about.text) <= 100_000 and about.text.endswith(needle)
    assert start.abridged and start.text.startswith(STORY[0]) and "Puffins" not in start.text
