"""What a helper pod is, and what its status says of its start. These functions do no I/O."""

from pathlib import PurePosixPath
from typing import Any, NamedTuple

from kuik.cli.context.temporary_pods import NO_SIDECAR_ANNOTATIONS, NO_SIDECAR_LABELS
from kuik.resources.templates import dig
from kuik.runtime.redaction import without_secrets

CONTENT_FOLDER = "io.containerd.content.v1.content"
DEFAULT_CONTENT_DIR = f"/var/lib/containerd/{CONTENT_FOLDER}"
CONTAINER = "reader"
MOUNT_PATH = "/blobs"
HELPER_LABEL = "kuik.enix.io/recover"
PYTHON = ("python3", "-I", "-c")
_USER = 65532
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")


class HelperImage(NamedTuple):
    """An image that has Python 3, with the names of the Secrets that pull it."""

    reference: str
    pull_secrets: tuple[str, ...] = ()


class HelperSettings(NamedTuple):
    """What all helper pods of one command share."""

    namespace: str
    blobs_folder: str
    lifetime: int
    """The seconds after which the kubelet ends a helper."""


class StartFailure(NamedTuple):
    """Why a helper pod will not run."""

    message: str
    is_of_image: bool = False
    """Another image could do better."""


def blobs_folder(content_dir: str) -> str:
    """The folder of the blobs, given containerd's root, its content store, or that folder itself.

    The result always ends in `blobs`, so a slip cannot mount the rest of a node.
    """
    path = PurePosixPath(content_dir)
    if not path.is_absolute() or ".." in path.parts or not content_dir.isprintable():
        raise ValueError(f"{content_dir!r} is not an absolute path without '..': write one like {DEFAULT_CONTENT_DIR}")
    if path.name == "blobs":
        return str(path)
    return str(path / "blobs" if path.name == CONTENT_FOLDER else path / CONTENT_FOLDER / "blobs")


def helper_pod(name: str, node: str, image: HelperImage, settings: HelperSettings) -> dict[str, Any]:
    """A pod that only sleeps beside a node's blobs. It listens on no port, and is read through `pods/exec`."""
    container = {
        "name": CONTAINER,
        "image": image.reference,
        # In an outage, the node's own copy may be the only one.
        "imagePullPolicy": "IfNotPresent",
        "command": [*PYTHON, f"import time; time.sleep({settings.lifetime})"],
        "volumeMounts": [{"name": "blobs", "mountPath": MOUNT_PATH, "readOnly": True}],
        # The kubelet of a full node refuses a pod that requests anything.
        "resources": {"requests": {"cpu": "0", "memory": "0"}, "limits": {"cpu": "1", "memory": "128Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    # A mesh's sidecar would open ports.
    labels = {HELPER_LABEL: "helper"} | NO_SIDECAR_LABELS
    spec = {
        "nodeName": node,
        "tolerations": [{"operator": "Exists"}],
        "restartPolicy": "Never",
        "activeDeadlineSeconds": settings.lifetime,
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": [{"name": secret} for secret in image.pull_secrets],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "containers": [container],
        "volumes": [{"name": "blobs", "hostPath": {"path": settings.blobs_folder, "type": "Directory"}}],
    }
    metadata = {"name": name, "labels": labels, "annotations": NO_SIDECAR_ANNOTATIONS}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def start_failure(pod: dict[str, Any], warnings: list[str], folder: str) -> StartFailure | None:
    """Why a helper pod will not run, going by its status and the messages of its warning events."""
    if any("hostPath type check failed" in each for each in warnings):
        return StartFailure(f"it has no folder {folder}: give containerd's folder with --content-dir")
    status = pod.get("status", {})
    container = next(iter(status.get("containerStatuses", ())), None)
    state = dig(container, "state", "waiting") or dig(container, "state", "terminated") or status
    cause = without_secrets(": ".join(filter(None, (state.get("reason"), state.get("message")))))
    if state.get("reason") in _PULL_FAILURES:
        advice = "give an image with Python 3 that the node has or can pull, with --helper-image"
        return StartFailure(f"it cannot pull the helper's image ({cause[:300]}): {advice}", is_of_image=True)
    if status.get("phase") in ("Failed", "Succeeded") or state.get("reason", "").endswith("Error"):
        advice = ": --helper-image must have python3" if "python3" in cause else ""
        return StartFailure(f"the helper pod failed ({cause[-300:]}){advice}")
    return None
