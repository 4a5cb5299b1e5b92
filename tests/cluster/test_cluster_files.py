"""The files in cluster/ against their real schemas. Nothing is launched."""

import functools
import gzip
import json
import re
import subprocess
import tomllib
from importlib.resources import files
from pathlib import Path

import botocore.session
import jsonschema
import pytest
import yaml
from botocore.exceptions import ParamValidationError
from botocore.validate import validate_parameters
from helpers import ROOT
from packaging.requirements import Requirement
from pydantic import BaseModel
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.serve.config import AutoscalingConfig
from ray.serve.schema import ServeDeploySchema

CLUSTER = ROOT / "cluster"
MANIFESTS = ["raycluster", "rayjob", "rayservice"]
# Ray's schema lets any key into `provider`. These are read, but not listed there.
UNLISTED_PROVIDER_KEYS = {
    "head_node_id",
    "use_node_id_as_ip",
    "disable_launch_config_check",
    "launch_multiple",
}


def load(name, right="", wrong=""):
    """A file of cluster/, with at most one typo put in."""
    text = (CLUSTER / f"{name}.yaml").read_text()
    assert right in text
    return yaml.safe_load(text.replace(right, wrong, 1))


def cluster_spec(name):
    spec = load(f"kuberay/{name}")["spec"]
    return spec.get("rayClusterSpec") or spec.get("rayClusterConfig") or spec


def pods(spec):
    return [g["template"]["spec"] for g in (spec["headGroupSpec"], *spec["workerGroupSpecs"])]


def check_launcher_file(config):
    schema = json.loads((files("ray.autoscaler") / "ray-schema.json").read_text())
    known = {*schema["properties"]["provider"]["properties"], *UNLISTED_PROVIDER_KEYS}
    if unknown := config["provider"].keys() - known:
        raise ValueError(f"Unknown provider keys: {unknown}")
    validate_config(prepare_config(config))


@functools.cache
def run_instances():
    ec2 = botocore.session.get_session().get_service_model("ec2")
    return ec2.operation_model("RunInstances").input_shape


def check_enums(value, shape):
    """botocore leaves these to the server."""
    if shape.type_name == "structure":
        for key, member in value.items():
            check_enums(member, shape.members[key])
    elif shape.type_name == "list":
        for member in value:
            check_enums(member, shape.member)
    elif shape.type_name == "string" and shape.enum and value not in shape.enum:
        raise ValueError(f"{value} is no {shape.name}")


def check_aws_file(config):
    check_launcher_file(config)
    for node_type in config["available_node_types"].values():
        parameters = node_type["node_config"] | {"MinCount": 1, "MaxCount": 1}
        validate_parameters(parameters, run_instances())
        check_enums(parameters, run_instances())


def closed(schema):
    """A CRD's schema, refusing the unknown keys that Kubernetes may silently drop."""
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {key: closed(s) for key, s in schema["properties"].items()}
        schema.setdefault("additionalProperties", False)
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = closed(schema[key])
    return schema


@pytest.fixture(scope="module")
def check_manifest(real_data):
    @functools.cache
    def validator(api_version, kind):
        packed = real_data / "kuberay-crds" / f"ray.io_{kind.lower()}s.yaml.gz"
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        crd = yaml.load(gzip.decompress(packed.read_bytes()), loader)["spec"]
        assert crd["names"]["kind"] == kind
        (version,) = (v for v in crd["versions"] if f"{crd['group']}/{v['name']}" == api_version)
        schema = version["schema"]["openAPIV3Schema"]
        # A CRD leaves its metadata to Kubernetes.
        schema["properties"]["metadata"] = {"properties": {"name": {"type": "string"}}}
        return jsonschema.Draft4Validator(closed(schema))

    return lambda manifest: validator(manifest["apiVersion"], manifest["kind"]).validate(manifest)


def check_keys(given, parsed):
    """Serve ignores most unknown keys."""
    if isinstance(parsed, BaseModel):
        for key, value in given.items():
            if key not in type(parsed).model_fields:
                raise ValueError(f"{type(parsed).__name__} has no {key}")
            if key == "autoscaling_config":  # Serve keeps this one as a dictionary.
                check_keys(value, AutoscalingConfig(**value))
            else:
                check_keys(value, getattr(parsed, key))
    elif isinstance(parsed, list):
        for pair in zip(given, parsed, strict=True):
            check_keys(*pair)


def check_serve_config(manifest):
    config = yaml.safe_load(manifest["spec"]["serveConfigV2"])
    check_keys(config, ServeDeploySchema.model_validate(config))
    return config


def test_the_local_cluster_is_valid():
    check_launcher_file(load("local"))
    subprocess.run(["bash", "-n", CLUSTER / "local.sh"], check=True)
    assert load("local")["provider"]["head_node_id"] in (CLUSTER / "local.sh").read_text()


def test_the_aws_file_is_valid():
    check_aws_file(load("aws"))


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("idle_timeout_minutes", "idle_timeout_mins"),
        ("min_workers", "min_wrokers"),
        ("cache_stopped_nodes", "cache_stoped_nodes"),
        ("worker_run_options", "workers_run_options"),
        ("SpotInstanceType", "SpotInstanceTyp"),
        ("VolumeSize", "VolumSize"),
        ("g6.2xlarge", "g6.2xlrage"),
    ],
)
def test_a_typo_in_the_aws_file_is_caught(right, wrong):
    config = load("aws", right, wrong)
    with pytest.raises((jsonschema.ValidationError, ParamValidationError, ValueError), match=wrong):
        check_aws_file(config)


def test_the_aws_cluster_is_private_and_starts_from_zero():
    config = prepare_config(load("aws"))
    assert config["auth_mode"] == "token" and "security_group" not in config["provider"]
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []
    head, worker = (config["available_node_types"][name] for name in ("head", "gpu-spot"))
    assert head["resources"] == {"CPU": 0} and worker["min_workers"] == 0
    assert worker["node_config"]["InstanceMarketOptions"]["MarketType"] == "spot"
    for node in (head, worker):
        assert {"IamInstanceProfile", "SecurityGroupIds", "ImageId"} <= node["node_config"].keys()


@pytest.mark.parametrize("name", MANIFESTS)
def test_a_manifest_is_valid(check_manifest, name):
    check_manifest(load(f"kuberay/{name}"))


@pytest.mark.parametrize("name", MANIFESTS)
@pytest.mark.parametrize(
    ("right", "wrong"),
    [("maxReplicas", "maxReplica"), ("runAsNonRoot", "runAsNonroot"), ("v2", "v22")],
)
def test_a_typo_in_a_manifest_is_caught(check_manifest, name, right, wrong):
    manifest = load(f"kuberay/{name}", right, wrong)
    with pytest.raises(jsonschema.ValidationError, match=wrong):
        check_manifest(manifest)


@pytest.mark.parametrize("name", MANIFESTS)
def test_a_kuberay_cluster_is_private_and_starts_from_zero(name):
    spec = cluster_spec(name)
    assert spec["authOptions"]["mode"] == "token"
    assert spec["enableInTreeAutoscaling"] and spec["autoscalerOptions"]["version"] == "v2"
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    gpus = spec["workerGroupSpecs"][-1]
    assert gpus["replicas"] == gpus["minReplicas"] == 0
    for pod in pods(spec):
        assert pod["securityContext"]["runAsNonRoot"]
        assert pod["containers"][0]["envFrom"] == [{"secretRef": {"name": "ad-ray-s3"}}]


@pytest.mark.parametrize("name", MANIFESTS)
def test_ray_start_takes_the_start_parameters(name):
    from ray.scripts.scripts import start

    spec, flags = cluster_spec(name), {flag for option in start.params for flag in option.opts}
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        assert {f"--{key}" for key in group["rayStartParams"]} <= flags


def test_the_job_runs_an_entry_point_in_its_environment():
    spec = load("kuberay/rayjob")["spec"]
    assert (ROOT / Path(spec["entrypoint"].split()[1]).relative_to("/opt/ad_ray")).is_file()
    submitted = yaml.safe_load((ROOT / "jobs" / "runtime-env.yaml").read_text())
    assert yaml.safe_load(spec["runtimeEnvYAML"]) == {"env_vars": submitted["env_vars"]}


def test_the_service_follows_the_production_config():
    config = check_serve_config(load("kuberay/rayservice", "FILL_IN_BUCKET", "bucket"))
    assert config == yaml.safe_load((ROOT / "serve_configs" / "production.yaml").read_text())
    for pod in pods(cluster_spec("rayservice")):
        variables = {variable["name"]: variable for variable in pod["containers"][0]["env"]}
        assert "secretKeyRef" in variables["AD_RAY_API_KEY"]["valueFrom"]


@pytest.mark.parametrize(
    "key",
    [
        "proxy_location",
        "request_timeout_s",
        "enable_access_log",
        "max_surge_percent",
        "num_cpus",
        "upscale_delay_s",
    ],
)
def test_a_typo_in_the_serve_config_is_caught(key):
    manifest = load("kuberay/rayservice", f"{key}:", f"{key}x:")
    with pytest.raises(ValueError, match=f"{key}x"):
        check_serve_config(manifest)


def test_versions_agree():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    allowed = {r.name: r.specifier for r in map(Requirement, project["dependencies"])}
    found = set(re.findall(r"(\w+)(?:\[.*\])?==([\d.]+)", (CLUSTER / "Dockerfile").read_text()))
    pins = dict(found)
    assert len(found) == len(pins) and pins.keys() == {"ray", "torch", "torchvision"}
    assert pins["ray"] in allowed["ray"] and pins["torch"] in allowed["torch"]

    specs = [cluster_spec(name) for name in MANIFESTS]
    assert {spec["rayVersion"] for spec in specs} == {pins["ray"]}
    images = {pod["containers"][0]["image"] for spec in specs for pod in pods(spec)}
    images.add(load("aws")["docker"]["image"])
    assert images == {f"FILL_IN_REGISTRY/ad-ray:{project['version']}"}


def test_the_image_gets_what_it_copies():
    lines = (CLUSTER / "Dockerfile").read_text().splitlines()
    copied = {name for line in lines if line.startswith("COPY") for name in line.split()[1:-1]}
    assert copied == set(re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert "jobs" in copied and all((ROOT / name).exists() for name in copied)
