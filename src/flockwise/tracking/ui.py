"""Serving the MLflow UI on the loopback interface."""

import logging
import os
import socket

import uvicorn

from flockwise.runtime.errors import FlockwiseError
from flockwise.runtime.process_state import ignore_warnings, override_environment, override_log_level
from flockwise.tracking.links import blueprint, build_links
from flockwise.tracking.store import Store

HOST = "127.0.0.1"
UPLOAD_DIRECTORY = "./mlartifacts"  # for clients that log to this server; the default of `mlflow server`


def serve_ui(port: int) -> None:
    """Serve MLflow's app and flockwise's links on `port`, until a signal stops the process.

    The server runs in this process. `mlflow server` would start eleven, and leave some running on exit.
    """
    store = Store(create=False)
    if store.uri.startswith("http"):
        raise FlockwiseError("MLFLOW_TRACKING_URI names a server, which already serves a UI; open that URL")
    with _listen_on_port(port) as listener:
        # If the server created the experiment, its artifacts would be readable only through the server.
        store.get_or_create_experiment()
        _print_links(store, port)
        # The UI's assistant panel triggers a harmless race in MLflow, which would log a traceback.
        with override_log_level(logging.CRITICAL, "mlflow", "alembic"), ignore_warnings():
            _run_app(store, listener)


def _listen_on_port(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise FlockwiseError(f"cannot serve on port {port} ({cause}); choose another port=") from None


def _print_links(store: Store, port: int) -> None:
    if not store.search_runs():
        print(f"The experiment '{store.experiment_name}' has no runs yet; start one with: flockwise train")
    for title, url in build_links(f"http://{HOST}:{port}").items():
        print(f"{title}: {url}")
    print("The UI takes a few seconds to start. Ctrl-C stops it.", flush=True)


def _run_app(store: Store, listener: socket.socket) -> None:
    from mlflow import server  # takes seconds to import, so the links are printed first
    from mlflow.server.fastapi_app import create_fastapi_app

    variables = {
        server.BACKEND_STORE_URI_ENV_VAR: store.uri,
        server.REGISTRY_STORE_URI_ENV_VAR: store.uri,
        server.SERVE_ARTIFACTS_ENV_VAR: "true",
        server.ARTIFACT_ROOT_ENV_VAR: "mlflow-artifacts:/",
        server.ARTIFACTS_DESTINATION_ENV_VAR: UPLOAD_DIRECTORY,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    server.app.register_blueprint(blueprint)
    with override_environment(variables):
        config = uvicorn.Config(create_fastapi_app(server.app), log_level="critical")
        uvicorn.Server(config).run([listener])
