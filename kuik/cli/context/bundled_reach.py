"""Finds out from here which nodes can pull from the bundled registry, and which images that needs to start."""

from typing import NamedTuple

from kuik.cluster.api import Api
from kuik.cluster.listing import list_all
from kuik.cluster.nodes import NODES
from kuik.config.schema import BundledRegistry
from kuik.copies.bundled_needs import StartupNeeds, startup_needs, storage_namespaces
from kuik.copies.bundled_nodes import NodeProblem, node_problem
from kuik.inventory.live_pods import read_live_pod
from kuik.resources.bundled_pods import STORE_PODS, StorePod, read_node_runtime, read_store_pod
from kuik.resources.pods import UNFINISHED


class Reach(NamedTuple):
    """The facts about the cluster that the verdicts of the bundled registry depend on."""

    problem: NodeProblem | None = None
    needs: StartupNeeds = StartupNeeds()


async def list_store_pods(api: Api, namespace: str) -> list[StorePod]:
    return [read_store_pod(body) async for body in list_all(api, f"/api/v1/namespaces/{namespace}/pods", STORE_PODS)]


async def find_node_problem(api: Api, store_pods: list[StorePod]) -> NodeProblem | None:
    return node_problem([read_node_runtime(body) async for body in list_all(api, NODES)], store_pods)


async def read_reach(api: Api, namespace: str, settings: BundledRegistry) -> Reach:
    store_pods = await list_store_pods(api, namespace)
    pods = [pod async for body in list_all(api, "/api/v1/pods", UNFINISHED) if (pod := read_live_pod(body))]
    needs = startup_needs(pods, store_pods, settings, storage_namespaces(pods, settings, namespace))
    return Reach(await find_node_problem(api, store_pods), needs)
