"""Each use of Ray's internals still fits the installed Ray. No cluster is started.

Where it can, a test runs the patch against Ray's own code. Where that would need a cluster, it
checks that Ray's code still uses the patched name, in the way that the patch expects.
"""

import ast
import asyncio
import dataclasses
import inspect
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, create_autospec, patch

import httpx
import pytest
import ray
from helpers import ROOT, free_port
from ray import cloudpickle
from ray._common.constants import HEAD_NODE_RESOURCE_NAME
from ray._private import auto_init_hook, node, ray_constants, services, worker
from ray.autoscaler._private import monitor
from ray.autoscaler._private.autoscaler import AutoscalerSummary
from ray.autoscaler._private.util import format_readonly_node_type
from ray.autoscaler.v2 import utils as autoscaler_utils
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.experimental import internal_kv
from ray.serve import context as serve_context
from ray.serve._private import client, controller, haproxy, http_util, proxy, replica
from ray.serve._private.common import DeploymentID, EndpointInfo
from ray.serve._private.proxy_router import ProxyRouter
from ray.serve.config import HTTPOptions
from ray.serve.handle import DeploymentHandle
from ray.train.torch import TorchTrainer
from ray.train.v2._internal.callbacks import BackendSetupCallback
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy, ResizeDecision
from ray.train.v2._internal.execution.worker_group import RayTrainWorker, Worker, WorkerGroup
from starlette.responses import Response

from ad_ray.distributed import ray_patches
from ad_ray.distributed.haproxy import configure_haproxy, haproxy_environment
from ad_ray.distributed.private_backend import PrivateTorchConfig

RAY = Path(ray.__file__).parent


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch):
    """Many of Ray's functions would start one by themselves, with Ray's own defaults."""
    monkeypatch.setattr(auto_init_hook, "enable_auto_connect", False)


def syntax_of(code):
    """Every node in the source of a function, a class, an actor class or a module."""
    source = inspect.getsource(getattr(code, "__ray_actor_class__", code))
    return list(ast.walk(ast.parse(textwrap.dedent(source))))


def expressions_in(code):
    """The dotted names that this code uses, such as `self.start_api_server`."""
    return {ast.unparse(n) for n in syntax_of(code) if isinstance(n, ast.Attribute | ast.Name)}


def calls_in(code, name):
    return [n for n in syntax_of(code) if isinstance(n, ast.Call) and ast.unparse(n.func) == name]


def restore_afterwards(monkeypatch, owner, *names):
    for name in names:
        monkeypatch.setattr(owner, name, getattr(owner, name))


def test_every_patch_has_a_test_in_this_file():
    source = inspect.getsource(ray_patches)
    names = re.findall(r"^(?:def |class |(?=\w+ = ))([A-Za-z]\w*)", source, re.MULTILINE)
    tests = expressions_in(sys.modules[__name__])
    assert names and [name for name in names if f"ray_patches.{name}" not in tests] == []


# Starting and stopping Ray


def test_ray_starts_on_loopback_with_no_api_server(monkeypatch, tmp_path):
    assert calls_in(node.Node.start_head_processes, "self.start_api_server")
    assert calls_in(node.Node.start_head_processes, "self.start_monitor")
    assert len(calls_in(node, "ray._private.services.start_api_server")) == 1
    assert calls_in(node.Node.start_api_server, "ray._private.services.start_api_server")
    # Without this, the call below would look for a route to the internet.
    assert "ray_constants.ENABLE_RAY_CLUSTER" in expressions_in(services.get_node_ip_address)
    hidden_options = {call.args[0].value for call in calls_in(worker.init, "kwargs.pop")}
    known_options = {*inspect.signature(ray.init).parameters, *hidden_options}

    def init(address, **options):
        assert options.keys() <= known_options and str(tmp_path) in options.values()
        assert isinstance(node.Node.start_api_server, Mock)
        assert isinstance(node.Node.start_monitor, Mock)
        assert ray_constants.ENABLE_RAY_CLUSTER is False

    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(ray, "init", Mock(side_effect=init))
    ray_patches.init_on_loopback(tmp_path, 0)
    ray.init.assert_called_once()


def test_shutdown_leaves_the_processes_to_us(monkeypatch):
    assert calls_in(worker.shutdown, "_global_node.kill_all_processes")
    seen = []
    monkeypatch.setattr(ray, "shutdown", lambda: seen.append(node.Node.kill_all_processes))
    ray_patches.shutdown_leaving_processes()
    assert isinstance(seen[0], Mock)


def test_ray_installs_no_sigterm_handler():
    for code in (worker.init, node.Node):
        assert calls_in(code, "ray._private.utils.set_sigterm_handler")
        assert not calls_in(code, "signal.signal")
    before = signal.getsignal(signal.SIGTERM)
    with ray_patches.no_sigterm_handlers():
        ray._private.utils.set_sigterm_handler(signal.SIG_IGN)
    assert signal.signal(signal.SIGTERM, before) == before


def test_ray_client_is_recognised(monkeypatch):
    assert ray_patches.is_ray_client() is False
    connection = SimpleNamespace(is_connected=lambda: True)
    monkeypatch.setattr(ray.util.client.ray.get_context(), "client_worker", connection)
    assert ray_patches.is_ray_client() is True


def test_the_head_node_has_its_resource():
    assert ray_patches.HEAD_NODE_RESOURCE == HEAD_NODE_RESOURCE_NAME


# The key-value store and the autoscaler


class FakeGcs:
    """Stands in for the connection to a cluster's head, below all of Ray's Python code."""

    def __init__(self):
        self.values, self.status = {}, GetClusterStatusReply()

    def internal_kv_put(self, key, value, overwrite, namespace):
        if overwrite or (namespace, key) not in self.values:
            self.values[namespace, key] = value

    def internal_kv_get(self, key, namespace):
        return self.values.get((namespace, key))

    def internal_kv_del(self, key, del_by_prefix, namespace):
        self.values.pop((namespace, key), None)

    def get_cluster_status(self, timeout_s):
        return self.status.SerializeToString()


@pytest.fixture
def gcs(monkeypatch):
    methods = {name for name in vars(FakeGcs) if not name.startswith("_")}
    assert methods <= vars(ray._raylet.InnerGcsClient).keys()
    monkeypatch.setattr(internal_kv, "global_gcs_client", fake := FakeGcs())
    restore_afterwards(monkeypatch, autoscaler_utils, "cached_is_autoscaler_v2")
    return fake


def test_a_shared_value_is_replaced_and_deleted(gcs):
    ray_patches.put_shared_value("key", "first")
    ray_patches.put_shared_value("key", "second")
    assert ray_patches.get_shared_value("key") == b"second"
    ray_patches.delete_shared_value("key")
    assert ray_patches.get_shared_value("key") is None


@pytest.mark.parametrize(("node_type", "version"), [("gpu", 1), (format_readonly_node_type(7), 0)])
def test_the_first_autoscaler_is_recognised(gcs, node_type, version):
    written = {ast.unparse(n) for n in syntax_of(monitor) if isinstance(n, ast.Subscript)}
    assert "status['autoscaler_report']" in written
    assert "ray_constants.DEBUG_AUTOSCALING_STATUS" in expressions_in(monitor)
    assert "active_nodes" in {field.name for field in dataclasses.fields(AutoscalerSummary)}
    assert ray_patches.autoscaler_version() == 0
    status = {"autoscaler_report": {"active_nodes": {node_type: 1}}}
    internal_kv._internal_kv_put(ray_constants.DEBUG_AUTOSCALING_STATUS, json.dumps(status))
    assert ray_patches.autoscaler_version() == version


@pytest.mark.parametrize(("instance_id", "version"), [("i-1", 2), ("", 0)])
def test_the_second_autoscaler_is_recognised(gcs, instance_id, version):
    namespace = ray._raylet.GCS_AUTOSCALER_STATE_NAMESPACE
    internal_kv._internal_kv_put(
        ray._raylet.GCS_AUTOSCALER_V2_ENABLED_KEY, "1", namespace=namespace
    )
    gcs.status.cluster_resource_state.node_states.add(instance_id=instance_id)
    assert ray_patches.autoscaler_version() == version


def test_a_refused_placement_group_is_recognised(gcs):
    gcs.status.autoscaling_state.infeasible_gang_resource_requests.add(details="ab12:PACK|PENDING")
    assert ray_patches.autoscaler_refuses("ab12") and not ray_patches.autoscaler_refuses("cd34")


# Ray Train


@pytest.fixture
def controller_arguments(monkeypatch):
    """Gives what `fit()` starts Ray Train's controller with, for a trainer with these mixins."""
    monkeypatch.setattr(ray, "put", Mock())
    monkeypatch.setattr(ray, "get", lambda reference: SimpleNamespace(error=None))
    monkeypatch.setattr(ray, "get_runtime_context", Mock())
    monkeypatch.setattr(ray, "remote", Mock())
    start_controller = ray.remote.return_value.return_value.remote

    def fit(*mixins):
        trainer = type("Trainer", (*mixins, TorchTrainer), {})
        trainer(lambda: None, torch_config=PrivateTorchConfig()).fit()
        return start_controller.call_args.kwargs

    handler = signal.getsignal(signal.SIGINT)
    yield fit
    signal.signal(signal.SIGINT, handler)


def callbacks_of(arguments):
    return {type(callback).__name__ for callback in arguments["callbacks"]}


def assert_overrides_match(ours, rays):
    methods = {name: value for name, value in vars(ours).items() if inspect.isfunction(value)}
    methods.pop("__annotate_func__", None)
    assert methods
    for name, method in methods.items():
        mine, theirs = (
            [p.kind if p.kind == p.VAR_KEYWORD else p.name for p in signature.parameters.values()]
            for signature in map(inspect.signature, (method, getattr(rays, name)))
        )
        assert mine == theirs, name


def test_train_installs_no_sigint_handler(controller_arguments, monkeypatch):
    assert_overrides_match(ray_patches.NoSigintHandler, TorchTrainer)
    # Ray installs its handler only on the main thread, which pytest may not be running us on.
    monkeypatch.setattr(threading, "main_thread", threading.current_thread)
    with patch("signal.signal") as install:
        controller_arguments(ray_patches.NoSigintHandler)
        install.assert_not_called()
        controller_arguments()
        install.assert_called()


def test_train_starts_no_placement_group_cleaner(controller_arguments):
    assert_overrides_match(ray_patches.NoPlacementGroupCleaner, TorchTrainer)
    ours = callbacks_of(controller_arguments(ray_patches.NoPlacementGroupCleaner))
    assert callbacks_of(controller_arguments()) - ours == {"PlacementGroupCleanerCallback"}


def test_train_starts_no_autoscaling_or_dataset_actors(controller_arguments):
    assert_overrides_match(ray_patches.NoAutoscalingOrDatasetActors, TorchTrainer)
    ours, rays = (
        controller_arguments(ray_patches.NoAutoscalingOrDatasetActors),
        controller_arguments(),
    )
    assert callbacks_of(rays) - callbacks_of(ours) == {"DatasetsCallback"}
    assert type(rays["scaling_policy"]) is FixedScalingPolicy

    policy = ours["scaling_policy"]
    assert_overrides_match(type(policy), FixedScalingPolicy)
    policy.after_controller_start(ours["train_run_context"])
    assert isinstance(policy.make_decision_for_non_running_worker_group(), ResizeDecision)
    policy.make_decision_for_running_worker_group(None, None)
    asyncio.run(policy.before_controller_shutdown())
    assert policy._coordinator_client is None


def test_trains_controller_needs_no_torch(controller_arguments):
    arguments = controller_arguments(ray_patches.NoAutoscalingOrDatasetActors)
    sent = arguments["scaling_policy"], arguments["train_run_context"].backend_config
    receive = (
        "import pickle, sys; policy, config = pickle.load(sys.stdin.buffer);"
        "policy.make_decision_for_non_running_worker_group(); config.backend_cls();"
        "print(config.backend, 'torch' in sys.modules)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", receive], input=cloudpickle.dumps(sent)
    )
    assert printed.split() == [b"gloo", b"False"]


@pytest.fixture
def worker_group(monkeypatch):
    """Ray Train's group of two workers, whose actors run what they are sent in this process."""
    actor = Mock()
    actor.execute.options.return_value.remote = partial(RayTrainWorker.execute, None)
    workers = [Worker(actor, metadata=Mock(), resources={}) for _ in range(2)]
    monkeypatch.setattr(WorkerGroup, "_assert_active", lambda self: None)
    monkeypatch.setattr(WorkerGroup, "get_workers", lambda self: workers)
    monkeypatch.setattr(ray, "get", list)
    return object.__new__(WorkerGroup)


def test_a_function_runs_on_each_train_worker(worker_group):
    calls = []
    ray_patches.run_on_each_worker(worker_group, lambda *args: calls.append(args), "more")
    assert calls == [(0, "more"), (1, "more")]


def test_train_workers_join_through_a_file(worker_group, tmp_path):
    config = PrivateTorchConfig(tmp_path / "rendezvous", "gloo")
    with patch("torch.distributed.init_process_group") as join:
        BackendSetupCallback(config).after_execution_group_start(worker_group)
    calls = [call.kwargs for call in join.call_args_list]
    assert [(c["rank"], c["world_size"]) for c in calls] == [(0, 2), (1, 2)]
    assert {c["store"].path for c in calls} == {str(tmp_path / "rendezvous")}


# Ray Serve


@pytest.fixture
def serve_controller(monkeypatch):
    """A stand-in with the controller's methods, behind Serve's real client."""
    methods = vars(controller.ServeController)
    handle = SimpleNamespace(**{name: Mock() for name in methods if not name.startswith("_")})
    handle.get_http_config.remote.return_value = HTTPOptions(host="127.0.0.2")
    monkeypatch.setattr(ray, "get", lambda value, timeout=None: value)
    connected = client.ServeControllerClient(handle)
    monkeypatch.setattr(serve_context, "_connect", lambda *args: connected)
    return handle


def test_serve_tells_its_host_and_its_proxies(serve_controller):
    assert "Dict" in str(inspect.signature(controller.ServeController.get_proxies))
    serve_controller.get_proxies.remote.return_value = {"node": "proxy"}
    assert ray_patches.serve_proxies() == ["proxy"]
    assert ray_patches.serve_http_host() == "127.0.0.2"


def test_a_function_runs_in_an_actor(monkeypatch):
    instance = object.__new__(proxy.ProxyActor.__ray_metadata__.modified_class)
    handle = SimpleNamespace(__ray_call__=SimpleNamespace(remote=instance.__ray_call__))
    monkeypatch.setattr(ray, "get", create_autospec(ray.get))
    seen = []
    ray_patches.call_in_actor(handle, seen.append, timeout=1)
    assert seen == [instance]


def test_a_proxys_app_can_be_wrapped():
    assert {"self.http_proxy", "self._start_http_server_task"} <= expressions_in(proxy.ProxyActor)
    assert calls_in(proxy.ProxyActor, "start_asgi_http_server")
    assert "self.http_proxy" not in expressions_in(haproxy.HAProxyManager)
    assert ray_patches.uvicorn_config(SimpleNamespace()) is None

    async def status_after_wrapping():
        options, loop = HTTPOptions(host="127.0.0.1", port=free_port()), asyncio.get_running_loop()
        app = Response(status_code=200)
        start = loop.create_task(http_util.start_asgi_http_server(app, options, event_loop=loop))
        running, server = await start
        try:
            while not (server.started or running.done()):
                await asyncio.sleep(0.01)
            actor = SimpleNamespace(http_proxy=app, _start_http_server_task=start)
            ray_patches.uvicorn_config(actor).loaded_app = Response(status_code=413)
            async with httpx.AsyncClient(trust_env=False) as session:
                return (await session.get(f"http://127.0.0.1:{options.port}")).status_code
        finally:
            server.should_exit = True
            await running

    assert asyncio.run(status_after_wrapping()) == 413


def test_a_proxy_tells_which_application_has_a_route():
    assert "self.proxy_router" in expressions_in(proxy.GenericProxy)
    router = ProxyRouter(lambda id, info: DeploymentHandle(id.name, id.app_name))
    router.update_routes({DeploymentID("Endpoint", "ours"): EndpointInfo(route="/ours")})
    actor = SimpleNamespace(http_proxy=SimpleNamespace(proxy_router=router))
    assert ray_patches.application_at(actor, "/ours/v1/predict") == "ours"
    assert ray_patches.application_at(actor, "/other") is None


@pytest.mark.parametrize(("host", "address"), [("127.0.0.1", "127.0.0.1:0"), ("::1", "[::1]:0")])
def test_a_replicas_grpc_port_opens_on_the_node_address(monkeypatch, host, address):
    (call,) = calls_in(replica, "add_port_to_grpc_server")
    assert len(call.args) == 2 and not call.keywords
    assert not [name for name in expressions_in(replica) if name.endswith("secure_port")]

    restore_afterwards(monkeypatch, replica, "add_port_to_grpc_server")
    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: host)
    ray_patches.keep_grpc_on_the_node_address()
    replica.add_port_to_grpc_server(server := Mock(), "[::]:0")
    server.add_insecure_port.assert_called_once_with(address)


@pytest.fixture
def patched_haproxy(monkeypatch, tmp_path):
    """Gives the actor class that Serve's controller would start, after our hook has run."""
    restore_afterwards(monkeypatch, controller, "HAProxyManager")
    restore_afterwards(monkeypatch, haproxy, "HAPROXY_CONFIG_TEMPLATE")
    restore_afterwards(monkeypatch, haproxy, "haproxy_metrics_auth_required")
    restore_afterwards(monkeypatch, haproxy, "start_metrics_wsgi_server")
    restore_afterwards(monkeypatch, haproxy.HAProxyConfig, "frontend_host")
    for name, value in haproxy_environment("127.0.0.2", tmp_path).items():
        if not name.startswith("RAY_"):
            monkeypatch.setenv(name, value)
    configure_haproxy()
    return controller.HAProxyManager.__ray_actor_class__


def test_haproxys_manager_starts_no_metrics_server(patched_haproxy):
    assert "HAProxyManager" in expressions_in(controller.ServeController)
    assert calls_in(haproxy.HAProxyManager, "haproxy_metrics_auth_required")
    assert calls_in(haproxy.HAProxyManager, "start_metrics_wsgi_server")
    assert controller.HAProxyManager._default_options == haproxy.HAProxyManager._default_options
    pickled = cloudpickle.dumps(patched_haproxy)
    for replacement in (haproxy.haproxy_metrics_auth_required, haproxy.start_metrics_wsgi_server):
        assert replacement.__module__ == ray_patches.__name__
        assert replacement.__name__.encode() in pickled


def test_haproxy_opens_only_the_endpoints_port(patched_haproxy, monkeypatch, tmp_path):
    monkeypatch.setattr(haproxy.HAProxyManager.__ray_actor_class__, "__init__", Mock())
    patched_haproxy()
    config = haproxy.HAProxyConfig(
        http_options=HTTPOptions(host="127.0.0.1", port=8123),
        metrics_auth_required=haproxy.haproxy_metrics_auth_required(),
        metrics_enabled=False,
        socket_path=str(tmp_path / "admin"),
        exporter_socket_path=str(tmp_path / "exporter"),
        server_state_base=str(tmp_path),
    )
    file = tmp_path / "haproxy.cfg"
    haproxy.HAProxyApi(config, config_file_path=str(file))._generate_config_file_internal()
    text = file.read_text()
    addresses = re.findall(r"^\s*(?:bind|stats socket|log) (\S+)", text, re.MULTILINE)
    assert [a for a in addresses if str(tmp_path) not in a and a != "global"] == ["127.0.0.2:8123"]
    assert "http-request deny if own_route" in text


def test_a_change_that_haproxys_template_has_no_place_for_is_refused(patched_haproxy):
    ray_patches.patch_haproxy("127.0.0.1", {"no such line": ""})
    with pytest.raises(RuntimeError, match="no such line"):
        controller.HAProxyManager.__ray_actor_class__()


# Environment variables


def test_ray_data_gives_up_when_our_own_waits_do():
    from ray.data import DataContext

    from ad_ray.distributed.reservation import MOST_MINUTES_TO_WAIT

    assert "execution_no_progress_timeout_s" in ray_patches.no_progress_error().__doc__
    assert DataContext().execution_no_progress_timeout_s == 60 * MOST_MINUTES_TO_WAIT


def variables_that_ray_reads():
    """Those that Ray's Python code looks up, by their name or through a constant."""
    files = (file for file in RAY.rglob("*.py") if "test" not in file.name)
    source = "\n".join(file.read_text(errors="replace") for file in files)
    looked_up = re.findall(r'(?:getenv|environ\.get|env_\w+)\(\s*(?:\w+\.)*"?(\w+)', source)
    looked_up += re.findall(r'environ\["(\w+)"\](?! =)', source)
    constants = re.findall(r'^(\w+) = \(?\s*"(\w+)"', source, re.MULTILINE)
    names = set(looked_up)
    return names | {value for constant, value in constants if constant in names}


def test_ray_reads_every_switch_that_we_set():
    patterns = "ad_ray/**/*.py", "serve_configs/*.yaml", "jobs/*.yaml"
    ours = "\n".join(file.read_text() for pattern in patterns for file in ROOT.glob(pattern))
    switches = set(re.findall(r"\b(?:RAY|TUNE)_[A-Z_]+\b", ours))
    assert {"RAY_SERVE_ENABLE_HA_PROXY", "TUNE_DISABLE_SIGINT_HANDLER"} <= switches

    read_by_compiled_code = {"RAY_AUTH_MODE", "RAY_AUTH_TOKEN"}
    assert switches - read_by_compiled_code - variables_that_ray_reads() == set()


def test_ray_takes_its_token_from_the_environment(tmp_path):
    ask = (
        "from ray._private.authentication.authentication_utils import is_token_auth_enabled;"
        "from ray._raylet import AuthenticationTokenLoader as Loader;"
        "print(is_token_auth_enabled(), Loader.instance().get_raw_token())"
    )
    env = {**os.environ, "HOME": str(tmp_path), "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "abc"}
    assert subprocess.check_output([sys.executable, "-c", ask], env=env) == b"True abc\n"
