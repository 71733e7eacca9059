import gc
import warnings

import numpy as np
import pytest

import ullage
from ullage.plan import Graph, PlanWarning

ROWS, WIDTH, LAYERS = 32, 16, 3
BYTES = ROWS * WIDTH * 4


def computing(function):
    """An operation on any device, by way of the host."""

    def run(*arrays):
        count = function.__code__.co_argcount
        results = function(*(each.numpy() for each in arrays[:count]))
        for target, values in zip(arrays[count:], results, strict=True):
            target.copy_from(values)

    return run


def network():
    graph = Graph()
    x = graph.argument((ROWS, WIDTH), name="x")
    weights = [graph.argument((WIDTH, WIDTH)) for _ in range(LAYERS)]
    saved = []
    for weight in weights:
        with graph.layer():
            z = graph.tensor(x.shape, name="mlpwi")
            y = graph.tensor(x.shape, name="decoder_layer_input")
            graph.operation("dot", [x, weight], [z], computing(lambda x, w: [x @ w]), seconds=1e-3)
            graph.operation("tanh", [z], [y], computing(lambda z: [np.tanh(z)]))
        saved.append((x, weight, z))
        x = y
    dy = graph.tensor(x.shape)
    graph.operation("loss", [x], [dy], computing(lambda y: [2 * y]))
    with graph.backward():
        for x, weight, z in reversed(saved):
            dz, dx = graph.tensor(x.shape, alias=dy), graph.tensor(x.shape)
            graph.operation("dtanh", [z, dy], [dz], computing(lambda z, d: [d / np.cosh(z) ** 2]))
            backward = computing(lambda x, w, d: [d @ w.T, x.T @ d])
            graph.operation("ddot", [x, weight, dz], [dx, graph.output(weight.shape)], backward)
            dy = dx
    return graph


def values():
    random = np.random.default_rng(0)
    shapes = [(ROWS, WIDTH)] + [(WIDTH, WIDTH)] * LAYERS
    return [random.normal(size=shape).astype("float32") / 4 for shape in shapes]


def expected_gradients(x, *weights):
    inputs = [x]
    for weight in weights:
        inputs.append(np.tanh(inputs[-1] @ weight))
    dy, found = 2 * inputs.pop(), []
    for x, weight in zip(inputs[::-1], weights[::-1], strict=True):
        dz = dy / np.cosh(x @ weight) ** 2
        found.append(x.T @ dz)
        dy = dz @ weight.T
    return found


OFFLOADED = {"mlpwi": "offload", "decoder_layer_input": "offload"}


@pytest.mark.parametrize("name", ["host", "opencl:0", "cuda:0"])
@pytest.mark.parametrize("policy", ["none", "full", "minimal_offloaded", OFFLOADED], ids=str)
def test_a_plan_runs_in_its_total_and_gives_the_gradients(name, policy):
    plan = network().compile(policy, overlap=1)
    with ullage.check_streams() as mistakes:
        gc.collect()
        with ullage.track(name) as region:
            gradients = plan.run(*(ullage.from_numpy(each, name) for each in values()))
        for got, expected in zip(gradients, expected_gradients(*values()), strict=True):
            assert np.array_equal(got.numpy(), expected)
    assert not mistakes and region.peak_increase == plan.total_bytes


def test_the_stats_of_each_policy():
    graph = network()
    full, offloaded = graph.compile("full"), graph.compile(OFFLOADED, bytes_per_second=1e6)
    weights = LAYERS * WIDTH * WIDTH * 4
    assert str(full) == (
        f"Output size: {weights}, temp size: {4 * BYTES}, argument size: {BYTES + weights}, "
        "host temp size: 0, in bytes."
    )
    assert full.total_bytes == 5 * BYTES + 2 * weights and full.lower_bound_bytes == 4 * BYTES
    assert (full.recompute_seconds, full.moved_bytes) == (pytest.approx(3e-3), 0)
    assert offloaded.memory_analysis().host_temp_size_in_bytes == offloaded.moved_bytes == 5 * BYTES
    assert offloaded.extra_seconds == pytest.approx(10 * BYTES / 1e6)
    assert [step for step in full.steps if step.kind != "run"] == [("recompute", "dot")] * 3
    assert sum(buffer.host for buffer in offloaded.buffers) == 5
    assert repr(full).startswith("<ullage.plan.Plan full: Output size")


def test_auto_offloads_or_recomputes_by_price_and_by_the_hosts_room():
    graph = network()
    budget = graph.compile("full").total_bytes
    assert graph.compile("auto", device_budget=np.inf).remat_policy == "none"
    assert graph.compile("auto", device_budget=budget, overlap=0).recompute_seconds == 0
    for limit in [{"host_budget": 0}, {"bytes_per_second": 1e3}]:
        assert graph.compile("auto", device_budget=budget, **limit).remat_policy == "full"
    with pytest.warns(PlanWarning, match="no mix fits: the nearest needs 16.00 KiB on the device"):
        plan = graph.compile("auto", device_budget=budget - 100, host_budget=0)
    assert (plan.fits, plan.device_excess) == (False, 100)


def chain(**last):
    graph = Graph()
    x, y = graph.argument(128, name="x", donate=True), graph.tensor(128)
    graph.operation("double", [x], [y], computing(lambda x: [2 * x]))
    graph.operation("shift", [y], [graph.output(**last)], computing(lambda y: [y[0] + 1]))
    return graph


def test_an_output_takes_a_donated_arguments_memory():
    plan = chain(shape=(2, 64)).compile()
    given = np.ones(128, "float32")
    (result,) = plan.run(given)
    assert (plan.memory_analysis().alias_size_in_bytes, plan.total_bytes) == (512, 1024)
    assert result.shape == (2, 64) and result.data_ptr() == given.ctypes.data and given[5] == 3


def test_host_tensors_count_apart_and_are_pinned():
    with pytest.warns(PlanWarning, match=r"tensor 1 \(x\) is donated, but no output"):
        plan = chain(shape=128, host=True).compile()
    (result,) = plan.run(ullage.zeros(128, device="opencl:0"))
    stats = plan.memory_analysis()
    assert (stats.output_size_in_bytes, stats.host_output_size_in_bytes) == (0, 512)
    assert plan.host_total_bytes == 512 and result.is_pinned() and np.asarray(result)[9] == 1


@pytest.mark.parametrize(
    ("policy", "text"),
    [
        ("qkv_proj_offloaded", "qkv_proj_offloaded moved nothing: no tensor has one of its names"),
        ("save_out_proj", "save_out_proj saved nothing"),
        ({"x": "offload"}, "custom moved nothing"),
        ({"mlpwi_0": "device", "mlpwo": "remat"}, "custom does nothing with mlpwi_0: no tensor"),
        ({"mlpwi": "offload", "x": "offload"}, "x is set to offload, but"),
        ("minimal_flash", "minimal_with_context recomputed and moved nothing"),
    ],
)
def test_a_policy_that_does_nothing_gets_a_warning(policy, text):
    with pytest.warns(PlanWarning, match=text) as caught:
        assert text in network().compile(policy).warning
    assert caught[0].filename == __file__


def test_a_custom_policy_is_told_when_no_tensor_has_a_name():
    graph = Graph()
    graph.operation("make", [], [graph.output(1)])
    with pytest.warns(PlanWarning, match="nothing with context: no tensor has a name$"):
        graph.compile({"context": "device", "decoder_layer_input": "device"})


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"remat_policy": "minimum"}, "no remat policy called 'minimum'; there are none, full,"),
        ({"remat_policy": {"mlp": "device"}}, "no activation called 'mlp'; the names are x, mlpwi"),
        ({"remat_policy": {"mlpwi": "host"}}, "device, remat or offload, not 'host'"),
        ({"remat_policy": "custom:mlpwi"}, "'mlpwi' needs =device"),
        ({"remat_policy": {"decoder_layer_input": "remat"}}, "cannot be remat"),
        ({"device_budget": -1}, "device_budget must not be negative"),
        ({"bytes_per_second": 0}, "bytes_per_second is 0"),
        ({"search_seconds": float("nan")}, "search_seconds is nan"),
    ],
)
def test_a_wrong_option_is_named(options, text):
    with pytest.raises(ValueError, match=text):
        network().compile(**options)


def test_a_wrong_graph_is_refused_where_it_goes_wrong_and_nothing_is_lost():
    graph = Graph()
    x, y, z = graph.argument(4, name="x"), graph.tensor(4, name="y"), graph.tensor(4, name="z")
    over = graph.tensor(4, name="over", alias=y)

    def refuses(text, function, *arguments, **options):
        with pytest.raises(ValueError, match=text):
            function(*arguments, **options)

    refuses(
        r"operation 0 \(f\): it reads tensor 2 \(y\), which is no", graph.operation, "f", [y], [z]
    )
    refuses(r"writes tensor 1 \(x\), which has its value", graph.operation, "f", [], [y, x])
    refuses(r"writes over tensor 2 \(y\) before", graph.operation, "f", [x], [over])
    refuses("cost of -1 seconds", graph.operation, "f", [x], [y], seconds=-1)
    refuses("not a tensor of this graph", graph.operation, "f", [Graph().argument(4)], [y])
    refuses("that argument is not donated", graph.output, 4, alias=x)
    refuses("another tensor already does", graph.tensor, 4, alias=y)
    refuses("that is smaller", graph.tensor, 5, alias=z)
    refuses("that memory is larger", graph.output, 3, alias=z)
    refuses("one is on the host", graph.tensor, 4, alias=z, host=True)
    refuses("pass the limit", graph.tensor, (2**40, 2**40))
    graph.operation("f", [x], [y])
    graph.operation("g", [y], [over])
    refuses(r"which tensor 4 \(over\) has overwritten", graph.operation, "h", [y], [z])
    refuses(r"tensor 3 \(z\) is no argument, and no operation writes it", graph.compile)
    graph.operation("h", [over], [z])
    plan = graph.compile()
    assert plan.memory_analysis().temp_size_in_bytes == 528
    refuses(r"operation 0 \(f\) has no function to run", plan.run, np.zeros(4, "float32"))
    with pytest.raises(RuntimeError, match="has been compiled"):
        graph.tensor(4)
    with pytest.raises(RuntimeError, match="inside one another"), graph.layer(), graph.backward():
        pass


def test_wrong_arguments_are_named():
    plan = chain(shape=128).compile()
    frozen = np.zeros(128, "float32")
    frozen.flags.writeable = False
    for given, options, text in [
        (np.zeros(128), {}, r"argument 0 \(x\) must be float32\[128\]"),
        (np.zeros(256, "float32")[::2], {}, "must be contiguous"),
        (frozen, {}, "must be writable"),
        (np.zeros(128, "float32"), {"device": "opencl:0"}, "must be on opencl:0"),
    ]:
        with pytest.raises(ValueError, match=text):
            plan.run(given, **options)
    with pytest.raises(TypeError, match="1 arguments, not 0"):
        plan.run()


def test_a_donated_argument_may_not_overlap_another():
    graph = Graph()
    x, y = graph.argument(4), graph.argument(4, donate=True)
    graph.operation("copy", [x], [graph.output(4, alias=y)], lambda x, y: y.copy_from(x))
    plan, memory = graph.compile(), np.arange(8, dtype="float32")
    for x, y in [(memory[:4], memory[3:7]), (memory[1:5], memory[:4])]:
        with pytest.raises(ValueError, match="argument 1 is donated, so it must not overlap"):
            plan.run(x, y)
    assert list(plan.run(memory[:4], memory[4:])[0].numpy()) == [0, 1, 2, 3]


def test_an_update_in_place_finds_the_old_values_even_if_they_are_no_input():
    graph = Graph()
    old, other, result = graph.tensor(4), graph.tensor(4), graph.output(4)
    new = graph.tensor(4, alias=old)
    graph.operation("ones", [], [old], lambda x: x.copy_from(1))
    graph.operation("sevens", [], [other], lambda x: x.copy_from(7))
    graph.operation("set", [], [new], lambda x: np.asarray(x).put(0, 2))
    graph.operation("copy", [new], [result], lambda x, y: y.copy_from(x))
    assert list(graph.compile().run(device="host")[0].numpy()) == [2, 1, 1, 1]


def test_an_operations_exception_comes_through_and_its_arrays_stay_valid():
    kept = []

    def run(target):
        kept.append(target.copy_from(5))
        raise KeyError("mine")

    graph = Graph()
    graph.operation("fail", [], [graph.tensor(2**20)], run)
    with pytest.raises(KeyError, match="mine"):
        graph.compile().run(device="host")
    ullage.empty_cache()
    assert np.asarray(kept[0]).min() == 5


def test_an_empty_graph():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        plan = Graph().compile("auto", device_budget=0)
    assert (plan.fits, plan.total_bytes, plan.steps, plan.run()) == (True, 0, (), [])
