import inspect
import random
import subprocess
import sys

import numpy as np
import pytest

import ullage
from drivers import environment


def kinds(mistakes):
    return [each.kind for each in mistakes]


def test_a_report_names_both_lines_and_the_wait(device):
    array, side = ullage.empty(100, device=device), ullage.Stream(device)
    with ullage.check_streams() as mistakes:
        line = inspect.currentframe().f_lineno
        ullage.declare("producer", writes={"x": array}, stream=side)
        ullage.declare("consumer", reads=array)
    number = repr(side).split()[1]
    assert str(mistakes[0]).splitlines() == [
        f"stream mistake on {device}: a read does not wait for a write "
        f"(400 B at {array.data_ptr():#x})",
        f"  first:   stream {number} writes x in producer, at {__file__}:{line + 1}",
        f"  second:  the default stream reads reads[0] in consumer, at {__file__}:{line + 2}",
        f"  missing: the default stream must wait for stream {number} between the two.",
    ]


@pytest.mark.parametrize("corrected", [False, True])
def test_a_result_is_fetched_on_the_wrong_stream(device, corrected):
    with ullage.check_streams() as mistakes:
        with ullage.Stream(device) as side:
            array = ullage.from_numpy(np.ones(4))
        ullage.empty_cache()  # The work is over, but the program has not asked.
        if corrected:
            ullage.current_stream(device).wait_stream(side)
        array.numpy()
    assert kinds(mistakes) == ([] if corrected else ["read_after_write"])


@pytest.mark.parametrize("remedy", [None, "record_stream", "wait", "declare_wait"])
def test_an_array_is_dropped_under_a_kernel(device, remedy):
    with ullage.check_streams() as mistakes:
        array, side = ullage.empty(100, device=device), ullage.Stream(device)
        ullage.declare("kernel", [array], stream=side)
        if remedy == "record_stream":
            array.record_stream(side)
        elif remedy == "wait":
            ullage.current_stream(device).wait_stream(side)
        elif remedy:
            ullage.declare_wait("host", side)
        del array
        assert kinds(mistakes) == ([] if remedy else ["freed_in_use"])
    assert ullage.memory_allocated(device) == 0


def test_the_host_touches_a_buffer_that_is_being_uploaded():
    with ullage.check_streams() as mistakes:
        pinned = ullage.zeros(4, pin_memory=True)
        ullage.empty(4).copy_from(pinned)
        ullage.declare("loader", writes=pinned, stream="host")
        pinned.copy_from(1)  # This waits by itself.
    assert kinds(mistakes) == ["write_after_read"]


def test_random_ordered_programs_are_left_in_peace_and_are_right(device):
    rng, streams = random.Random(2), [ullage.Stream(device) for _ in range(3)]
    arrays, values = {}, {}
    with ullage.check_streams() as mistakes:
        for step in range(300):
            name, other = rng.sample(range(5), 2)
            with rng.choice(streams) as stream:
                for needed in {name, other} & set(arrays):
                    stream.wait_stream(arrays[needed][1])
                if name not in arrays or rng.random() < 0.3:
                    source = np.full(1000, step)
                    array, values[name] = ullage.from_numpy(source), step
                    if device == "host":
                        array.copy_from(ullage.from_dlpack(source))
                elif other in arrays:
                    array, values[name] = arrays[name][0].copy_from(arrays[other][0]), values[other]
                    arrays[other] = arrays[other][0], stream
                else:
                    array = arrays[name][0]
                    assert (array.numpy() == values[name]).all()
                arrays[name] = array, stream
                if rng.random() < 0.2:
                    del arrays[name]
    assert mistakes == []


def test_blocks_nest_and_it_is_off_outside():
    array, side = ullage.empty(1), ullage.Stream()

    def race():
        ullage.declare("first", writes=array, stream=side)
        ullage.declare("second", writes=array)
        ullage.synchronize()

    with ullage.check_streams() as outer:
        with ullage.check_streams() as inner:
            race()
        race()
        ullage.declare("nothing")
        with pytest.raises(TypeError, match="reads takes ullage's arrays"):
            ullage.declare("kernel", [np.ones(1)])
        with pytest.raises(ValueError, match=r"writes\[0\] is on host"):
            ullage.declare("kernel", array, ullage.host.empty(1))
    race()
    assert (kinds(inner), len(outer)) == (["write_after_write"], 2)


@pytest.mark.parametrize("setting", ["1", "0"])
def test_the_environment_switches_it_on_and_it_warns(setting, tmp_path):
    (tmp_path / "job.py").write_text(
        "import ullage\nwith ullage.Stream():\n    x = ullage.zeros(1)\nx.zero_()\n"
    )
    env = environment(ULLAGE_CHECK_STREAMS=setting)
    done = subprocess.run(
        [sys.executable, "job.py"],
        cwd=tmp_path,
        env=env,
        text=True,
        capture_output=True,
        check=True,
    )
    assert ("job.py:4: StreamMistake: stream mistake on host" in done.stderr) == (setting == "1")


def test_a_foreign_stream_keeps_its_order_between_wrappings(foreign, gate):
    with ullage.check_streams() as mistakes:
        gate.hold(ullage.current_stream())
        array, wrapped = ullage.zeros(4), set()
        array.__dlpack__(stream=foreign.value)
        for _ in range(3):
            with ullage.ExternalStream(foreign.value) as stream:
                wrapped.add(repr(stream))
                array.zero_()
            del stream
    assert (mistakes, len(wrapped)) == ([], 1)


def test_a_use_is_remembered_as_long_as_the_memory_lives():
    values, own, side = np.ones(8), ullage.host.empty(8), ullage.Stream("host")
    view = np.from_dlpack(own)
    with ullage.check_streams() as mistakes:
        with side:
            ullage.from_dlpack(values[:4]).zero_()
        ullage.declare("kernel", writes=own, stream=side)
        ullage.from_dlpack(view[:1])
        del view
        ullage.empty_cache()
        ullage.declare("reader", ullage.from_dlpack(values))
        np.asarray(own)
    assert kinds(mistakes) == ["read_after_write"] * 2


def test_the_lenders_next_array_starts_afresh():
    memory, side = np.ones(8), ullage.Stream("host")
    with ullage.check_streams() as mistakes:
        for stream in (side, None):
            array = np.frombuffer(memoryview(memory))  # As if allocated at one address twice.
            ullage.declare("kernel", writes=ullage.from_dlpack(array), stream=stream)
            del array
    assert mistakes == []
