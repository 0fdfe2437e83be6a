import json

import pytest

from actors.research import _web, fetch_page, web_search
from actors.research._values import Hit, SourceError

JSON = {"content_type": "application/json"}


@pytest.fixture
def wikipedia(public, monkeypatch):
    monkeypatch.setattr(_web, "WIKIPEDIA", public.url + "/{language}")
    return public


async def test_wikipedia_gets_plain_words_and_its_articles_can_be_read(wikipedia, monkeypatch):
    monkeypatch.setenv("RESEARCH_CONTACT", "me@example.org")
    found = {"title": "Ebbe & Flut?", "snippet": 'Die <span class="m">Ebbe</span> &amp; mehr'}
    wikipedia.add("/de/w/api.php", json.dumps({"query": {"search": [found]}}), **JSON)
    url = wikipedia.add("/de/wiki/Ebbe_%26_Flut%3F", "<p>Das Wasser sinkt.</p>")
    search = await web_search('"Ebbe" OR -Flut* intitle:Nord-See', source="wikipedia:de")
    assert search.hits == [Hit(url, "Ebbe & Flut?", "Die Ebbe & mehr")]
    assert wikipedia.requests[0].query["srsearch"] == "ebbe or flut intitle nord-see"
    assert "me@example.org" in wikipedia.requests[0].headers["User-Agent"]
    assert (await fetch_page(url, source="wikipedia:de")).text == "Das Wasser sinkt."


async def test_wikipedias_own_complaint_is_passed_on(wikipedia):
    wikipedia.add("/en/w/api.php", json.dumps({"error": {"info": "Search is too busy"}}), **JSON)
    with pytest.raises(SourceError, match=r"cannot search Wikipedia: .*Search is too busy"):
        await web_search("tides", source="wikipedia")


async def test_searxng_may_be_private_and_yields_each_web_page_once(serve, dns):
    site = serve()
    results = [
        {"url": "file:///notes.txt", "title": "Local"},
        {"url": "http://a.test/", "title": "A\x1b[31m\x07", "content": None},
        {"url": "http://a.test/#again", "title": "A again"},
        {"title": "No address"},
        {"url": "http://b.test/", "content": "About\nb."},
    ]
    reply = {"results": results, "unresponsive_engines": [["slow", "timeout"]]}
    site.add("/searx/search", json.dumps(reply), **JSON)
    search = await web_search("!!g tides & :fr moon", source=f"{site.url}/searx/search?q=old")
    assert search.hits == [
        Hit("http://a.test/", "A", ""),
        Hit("http://b.test/", "http://b.test/", "About b."),
    ]
    assert search.notes == ["Engines that did not answer: slow."]
    assert site.requests[0].query == {"q": "g tides & fr moon", "format": "json"}


async def test_trust_in_a_searxng_server_does_not_follow_its_redirects(serve, dns):
    site, other = serve(), serve()
    site.add("/search", status=302, location=other.url)
    with pytest.raises(SourceError, match="private or loopback"):
        await web_search("tides", source=site.url)
    assert other.requests == []


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [({"status": 403}, "add json to search.formats"), ({"body": "<html>"}, "not the JSON")],
)
async def test_server_that_does_not_answer_in_json_is_explained(serve, dns, reply, complaint):
    site = serve()
    site.add("/search", **reply)
    with pytest.raises(SourceError, match=complaint):
        await web_search("tides", source=site.url)
