from supervisor import api


def test_run_passes_its_options_to_the_client(monkeypatch):
    monkeypatch.setattr(api.Client, "run", lambda self, actor, input, **given: given)
    assert api.run("app.py:f", id="a", store="memory", queue="q") == {"id": "a", "queue": "q"}
