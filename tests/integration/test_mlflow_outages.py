"""Outages of a real MLflow server, injected by an HTTP proxy on the loopback interface."""

import http.client
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from mlflow import MlflowClient

import flockwise as fw
from flockwise.tracking.store import Store
from tests.support.controllers import has_same_weights
from tests.support.forked_process import shares_forkserver
from tests.support.tiny_plans import create_minimal_plan
from tests.support.tracked_runs import install_epoch_hook, list_logged_steps

pytestmark = [pytest.mark.usefixtures("no_plots"), shares_forkserver]

# Failures without an HTTP status.
DISCONNECT = 0  # close the connection without a response
NO_RESPONSE = 1  # keep the connection open until the client times out

ERROR_BODIES = [b"<html>error</html>", b'{"message": "error"}']
TIMEOUT_BODIES = [b"timeout exception", b'{"message": "timeout exception"}']


class ProxyHandler(BaseHTTPRequestHandler):
    """Forwards a request, unless `server.choose_failure(path, body)` returns a status to fail it with."""

    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status = self.server.choose_failure(self.path, body)
        content = self.server.error_body
        if status == NO_RESPONSE:
            self.rfile.read()
        if status in (DISCONNECT, NO_RESPONSE):
            return
        if status is None:
            with closing(http.client.HTTPConnection(self.server.upstream)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                response = connection.getresponse()
                status, content = response.status, response.read()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = handle_request

    def log_message(self, *args):
        pass


@pytest.fixture
def proxy(tracking_server, monkeypatch):
    """Yield a proxy in front of `tracking_server`, and point `MLFLOW_TRACKING_URI` at it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), ProxyHandler) as server:
        server.upstream = urlsplit(tracking_server.url).netloc
        server.error_body = ERROR_BODIES[0]
        server.choose_failure = lambda path, body: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        # The server creates this experiment, and therefore serves its artifacts too.
        monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "outages")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        yield server
        server.shutdown()


@pytest.fixture
def client(tracking_server):
    """Return a client of `tracking_server` that bypasses the proxy."""
    return MlflowClient(tracking_server.url)


def fail_next_search(proxy, status):
    """Fail one search with `status`. Return the list that receives the path of each search."""
    search_paths = []

    def choose_failure(path, body):
        if path.endswith("runs/search"):
            search_paths.append(path)
            return status if len(search_paths) == 1 else None
        return None

    Store().get_or_create_experiment()
    proxy.choose_failure = choose_failure
    return search_paths


def test_run_is_fully_logged_when_each_endpoint_fails_once(proxy, client):
    statuses = cycle([503, 502, 429, 504, DISCONNECT])
    failed_requests = set()

    def fail_first_request(path, body):
        endpoint = unquote(path).partition("+")[0]  # an image's name is random after the "+"
        request = endpoint, bool(body), b'"FINISHED"' in body
        if request in failed_requests:
            return None
        failed_requests.add(request)
        return next(statuses)

    proxy.choose_failure = fail_first_request
    result = fw.train(create_minimal_plan())
    assert has_same_weights("latest:mobile", result.checkpoint)
    assert client.get_run(result.run_id).info.status == "FINISHED"
    assert list_logged_steps(client, result.run_id, "val/cost") == [0, 1, 2]
    is_upload = {has_body for path, has_body, _ in failed_requests if path.endswith("checkpoints/best.ckpt")}
    assert is_upload == {True, False}  # both the upload and the download have failed


def test_training_continues_during_outage_and_is_logged_afterwards(proxy, client, monkeypatch, capsys):
    test_table = Path("run/test.csv").absolute()
    is_after_test = []
    image_upload_statuses = iter([502])

    def choose_failure(path, body):
        """Fail until three requests have followed the writing of `test.csv`, then fail one image upload."""
        is_after_test.append(test_table.exists())
        if sum(is_after_test) <= 3:
            return 503
        return next(image_upload_statuses, None) if body and "/images/" in path else None

    install_epoch_hook(monkeypatch, 0, lambda: setattr(proxy, "choose_failure", choose_failure))
    run_id = fw.train(create_minimal_plan(epochs=3, trainer={"plot_every": 3}), "run").run_id
    assert capsys.readouterr().err.count("Training continues") == 1
    assert client.get_run(run_id).info.status == "FINISHED"
    assert list_logged_steps(client, run_id, "val/cost") == [0, 1, 2, 3]
    assert list_logged_steps(client, run_id, "train/loss") == [1, 2, 3]
    assert not list(image_upload_statuses)
    assert (
        sum(file.path.endswith(".png") for file in MlflowClient().list_artifacts(run_id, "images")) == 2 * 3
    )


@pytest.mark.parametrize("failing_text", [b'"metrics"', b'"FINISHED"'])
def test_resume_completes_logging_after_retry_timeout(proxy, client, monkeypatch, failing_text):
    monkeypatch.setattr("flockwise.tracking.store_calls.RETRY_TIMEOUT_SECONDS", 0.3)
    proxy.choose_failure = lambda path, body: 503 if failing_text in body else None
    with pytest.raises(fw.FlockwiseError, match=r"saved, and resume=run .*HTTP 503"):
        fw.train(create_minimal_plan(), "run")
    proxy.choose_failure = lambda path, body: None
    monkeypatch.setattr(fw.PolicyModule, "on_train_epoch_start", lambda _: pytest.fail("trained again"))
    run_id = fw.resume("run").run_id
    assert client.get_run(run_id).info.status == "FINISHED"
    assert list_logged_steps(client, run_id, "val/cost") == [0, 1, 2]
    assert has_same_weights(f"runs:/{run_id}/checkpoints/last.ckpt", "run/last.ckpt")


@pytest.mark.parametrize(
    ("status", "error_body"), list(zip([408, 429, 500, 502, 503, 504, DISCONNECT], cycle(ERROR_BODIES)))
)
def test_transient_failure_is_retried(proxy, status, error_body):
    proxy.error_body = error_body
    search_paths = fail_next_search(proxy, status)
    with pytest.raises(fw.FlockwiseError, match="no 'static' run has finished"):
        fw.load_checkpoint("latest:static")
    assert len(search_paths) == 2


def test_timed_out_request_is_retried(proxy, monkeypatch):
    search_paths = fail_next_search(proxy, NO_RESPONSE)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
    with pytest.raises(fw.FlockwiseError, match="no 'static' run has finished"):
        fw.load_checkpoint("latest:static")
    assert len(search_paths) >= 2


@pytest.mark.parametrize(
    ("status", "error_body"), list(zip([400, 401, 403, 404, 413], cycle(TIMEOUT_BODIES)))
)
def test_client_error_is_not_retried_even_if_its_body_mentions_timeout(proxy, status, error_body):
    proxy.error_body = error_body
    search_paths = fail_next_search(proxy, status)
    with pytest.raises(fw.FlockwiseError, match=f"HTTP {status}"):
        fw.load_checkpoint("latest:static")
    assert len(search_paths) == 1
