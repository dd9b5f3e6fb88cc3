"""A real MLflow server behind a relay that delays its answers."""

import threading
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from orchestrator.tracking.live import LiveTracking
from orchestrator.tracking.read import load_run
from orchestrator.tracking.server import HOST, serving
from tests.orchestrator.tracking.journals import ended, epoch, history, make_sweep, started, stored_runs, trial, write

pytestmark = pytest.mark.slow


@contextmanager
def slow_relay(port, too_late):
    """The server does every request. The first of each kind in `too_late` is answered once the client has left."""

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(HTTPConnection(HOST, port)) as server:
                server.request(self.command, self.path, body, dict(self.headers))
                response = server.getresponse()
                answer = response.read()
            if kind := next((each for each in too_late if each[0] in self.path and each[1] in body), None):
                too_late.remove(kind)
                self.rfile.read()
            time.sleep(0.05)
            with suppress(OSError):
                self.send_response(response.status)
                self.send_header("Content-Length", str(len(answer)))
                self.end_headers()
                self.wfile.write(answer)

        do_GET = do_POST = do_PUT = relay

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{relay.server_port}"
        finally:
            relay.shutdown()


def test_requests_that_time_out_after_taking_effect_double_nothing(tmp_path, uri, monkeypatch):
    too_late = [("runs/create", b"sweepbench.trial"), ("runs/log-batch", b"epoch_seconds"), ("run.json", b"")]
    with serving(uri) as server, slow_relay(server.port, too_late) as url:
        folder = make_sweep(tmp_path, url, [trial(1), trial(2)])
        with monkeypatch.context() as patch:
            patch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "2")
            with LiveTracking(folder, url) as tracking:
                for each in folder.trials:
                    write(folder, each.id, started(), epoch(1), epoch(2, 3.0), ended())
                assert tracking.finish(120) is None
        assert too_late == []
        runs = stored_runs(folder, server.url)
        assert [run.info.status for run in runs.values()] == ["FINISHED"] * 3
        for trial_id in ("t1", "t2"):
            assert history(server.url, runs[trial_id], "epoch_seconds") == [(1, 2), (2, 3)]
            assert load_run(server.url, runs[trial_id].info.run_id) == folder.load_run(trial_id)
