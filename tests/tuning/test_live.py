import gc
import http.client
import json

import pytest
from tuning.examples import live_server

import bitsieve
from bitsieve.tuning import synthetic

DATA = synthetic.generate()
SETTING = {"plan": {"encoding": "rabitq", "dims": 200}, "shortlist": 30}


@pytest.fixture(scope="module")
def server():
    with live_server() as server:
        yield server


def ask(server, body=SETTING, method="POST", path="/trial", **headers):
    connection = http.client.HTTPConnection(*server.server_address)
    headers = {"Content-Type": "application/json"} | headers
    text = body if isinstance(body, str) else json.dumps(body)
    connection.request(method, path, text if method == "POST" else None, headers)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def test_any_setting_is_measured_as_it_would_be_built(server, tmp_path):
    status, answer = ask(server, Origin=server.url.rstrip("/"))
    [trial] = json.loads(answer)["trials"]
    plan = bitsieve.Plan(**SETTING["plan"], shortlist=30)
    with bitsieve.build(tmp_path / "index", DATA.vectors, ids=DATA.ids, plan=plan) as index:
        scores = bitsieve.evaluate(index, DATA.queries, DATA.qrels, query_ids=DATA.query_ids)
    assert (status, trial["ndcg"]) == (200, pytest.approx(scores["ndcg"]))


@pytest.mark.parametrize("request_line", [("GET", "/"), ("POST", "/trial")])
@pytest.mark.parametrize(
    "headers", [{"Host": "other.example"}, {"Origin": "http://other.example"}, {"Origin": "null"}]
)
def test_only_the_page_itself_is_answered(server, request_line, headers):
    assert server.server_address[0] == "127.0.0.1"
    assert ask(server, SETTING, *request_line)[0] == 200
    assert ask(server, SETTING, *request_line, **headers)[0] == 403


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("{", 400),
        ([], 400),
        ({"plan": {"dims": 5000}}, 400),
        ({"plan": {"rescore": None}}, 400),
        ({"plan": {"rotate": []}}, 400),
        ({"plan": {}, "shortlist": 10**6}, 400),
        (" " * 5000, 413),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_requests_get_a_reason(server, body, status):
    code, answer = ask(server, body)
    assert (code, list(json.loads(answer))) == (status, ["error"])


def test_the_rows_last_as_long_as_a_live_report(tmp_path):
    options = {"encodings": "binary", "dims": 64, "scratch": tmp_path}
    with pytest.raises(bitsieve.InputError, match="live=True"):
        bitsieve.tune(DATA.vectors, DATA.queries, **options).serve()
    report = bitsieve.tune(DATA.vectors, DATA.queries, live=True, **options)
    assert any(tmp_path.iterdir())
    del report
    gc.collect()
    assert not any(tmp_path.iterdir())
