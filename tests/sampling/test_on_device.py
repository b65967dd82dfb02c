import jax
import numpy as np

import jgraph
from jgraph.data.collate import Graphs
from jgraph.sampling.on_device import OnDeviceGraphs, without_edges
from tests.support import adjacency, assert_close, normal, random_graphs


def test_a_batch_and_its_view_are_the_graphs_that_the_host_makes(kernels):
    graphs = random_graphs([4, 1, 7, 5, 6])
    graphs.senders[-1] = graphs.receivers[-1]
    graphs = graphs._replace(edges=1 + normal(1, len(graphs.senders)) ** 2)
    host = Graphs(graphs).take(np.array([4, 1, 2]))
    nodes, light = len(host.nodes), host.edges < 1.4

    @jax.jit
    def run(graphs_on_device):
        batch, _ = graphs_on_device.take(np.array([4, 0, 1, 2]), np.arange(4) != 1, (17, 40))
        found = []
        for one in batch, without_edges(batch, batch.edges < 1.4):
            sums, back = jax.vjp(lambda x, one=one: jgraph.aggregate(one, x, one.edges), one.nodes)
            rows = sums, back(one.nodes)[0], one.in_degree, one.out_degree, one.loop_count
            found.append([own[:nodes] for own in rows])
        return found, jgraph.pool(batch, batch.nodes[:, 0] ** 0)

    found, sizes = run(OnDeviceGraphs.of(graphs))
    assert sizes.tolist() == [6, 0, 1, 7] and 0 < light.sum() < len(light)
    for rows, kept in zip(found, (1, ~light | (host.senders == host.receivers)), strict=True):
        dense, links = adjacency(host, host.edges * kept), adjacency(host, kept)
        degrees = links.sum(1), links.sum(0), links.diagonal()
        assert_close(rows, [dense @ host.nodes, dense.T @ host.nodes, *degrees])
