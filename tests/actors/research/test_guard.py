from ipaddress import ip_address

import pytest

from actors.research import fetch_page
from actors.research._guard import is_public
from actors.research._values import SourceError
from tests.actors.research.conftest import PUBLIC

REFUSED = "private or loopback address.*--allow-private"
TEXT = {"content_type": "text/plain"}


def test_only_global_addresses_are_public_however_they_are_wrapped():
    """A pure function: nothing is sent to these."""
    private = """
        127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1
        192.0.0.100 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 fe80::1%lo fec0::1
        fd12::1 ff0e::1 ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::ffff:100.64.0.1 ::127.0.0.1
        64:ff9b::10.0.0.1 64:ff9b:1::1 2002:7f00:1:: 2001::1
    """
    public = "11.22.33.44 ::ffff:11.22.33.44 64:ff9b::11.22.33.44 2a00:1:2::3"
    assert [a for a in private.split() if is_public(ip_address(a))] == []
    assert [a for a in public.split() if not is_public(ip_address(a))] == []


@pytest.mark.parametrize(
    "host",
    [
        "127.0.0.1",
        "127.1",
        "2130706433",
        "[::ffff:127.0.0.1]",
        "name.test",
        "mapped.test",
        "x@127.1",
    ],
)
async def test_loopback_is_refused_under_any_spelling_until_allowed(serve, dns, host):
    dns.update({"name.test": [["127.0.0.1"]], "mapped.test": [["::ffff:127.0.0.1"]]})
    site = serve()
    site.add("/", "Inside.", **TEXT)
    with pytest.raises(SourceError, match=REFUSED):
        await fetch_page(f"http://{host}:{site.port}/")
    assert site.requests == []
    if "ffff" not in host and "mapped" not in host:  # A machine may have no IPv6.
        page = await fetch_page(f"http://{host}:{site.port}/", allow_private=True)
        assert page.text == "Inside."


async def test_redirect_to_a_private_address_is_refused(serve, public):
    inside = serve()
    url = public.add("/", status=302, location=inside.add("/", "Inside.", **TEXT))
    with pytest.raises(SourceError, match=REFUSED):
        await fetch_page(url)
    assert (len(public.requests), inside.requests) == (1, [])


async def test_redirect_to_a_file_is_refused_even_inside_the_source(public, notes):
    url = public.add("/", status=302, location=(notes / "bread.txt").as_uri())
    with pytest.raises(SourceError, match="not an http or https address"):
        await fetch_page(url, source=str(notes), allow_private=True)


async def test_name_that_rebinds_is_fetched_from_the_address_that_was_checked(serve, dns):
    inside = serve()
    outside = serve(PUBLIC, inside.port)
    inside.add("/", "Inside.", **TEXT)
    outside.add("/", "Outside.", **TEXT)
    dns["rebind.test"] = [[PUBLIC], ["127.0.0.1"]]
    page = await fetch_page(f"http://rebind.test:{inside.port}/")
    assert (page.text, inside.requests) == ("Outside.", [])
    assert outside.requests[0].headers["Host"] == f"rebind.test:{inside.port}"


async def test_one_private_address_among_several_refuses_the_name(public, dns):
    dns["both.test"] = [[PUBLIC, "127.0.0.1"]]
    with pytest.raises(SourceError, match=REFUSED):
        await fetch_page(f"http://both.test:{public.port}/")
    assert public.requests == []


async def test_proxy_in_the_environment_cannot_get_round_the_guard(serve, public, monkeypatch):
    proxy = serve()
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")
    page = await fetch_page(public.add("/", "Direct.", **TEXT))
    assert (page.text, proxy.requests) == ("Direct.", [])
