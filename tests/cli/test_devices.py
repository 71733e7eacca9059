import json
import shutil

import pytest

from drivers import environment, folder
from helpers import BUILD, MIB, ROOT, ullage

TOY = BUILD / "tests/libexample_backend.so"


def devices(*arguments, env):
    done = ullage("devices", "--json", *arguments, env=env)
    assert done.stderr == ""
    result = json.loads(done.stdout)
    return {each["name"]: each for each in result["devices"]}, {
        each["name"]: each["problem"] for each in result["backends"]
    }


def not_applicable(device):
    assert [check for check in device["checks"] if check["verdict"] == "failed"] == []
    return {check["name"] for check in device["checks"] if check["verdict"] != "passed"}


UNPAGED = {"virtual memory", "graphs"}
UNLIMITED = {"largest allocation"}


@pytest.mark.parametrize(
    ("name", "env", "lacks"),
    [
        ("host", environment(), {"graphs"} | UNLIMITED),
        ("opencl:0", environment(backends="opencl"), UNPAGED),
        ("opencl:0", environment(backends="opencl", ULLAGE_OPENCL_BUFFERS=1), UNPAGED),
        ("cuda:0", environment("cuda"), UNLIMITED),
        ("cuda:0", environment("cuda", STANDIN_GRANULARITY_MIB=0), {"virtual memory"} | UNLIMITED),
        ("cuda:0", environment("cuda", STANDIN_GRANULARITY_MIB=4), {"virtual memory"} | UNLIMITED),
        ("xpu:0", environment("level-zero"), {"graphs"}),
        ("xpu:1", environment("level-zero-older", STANDIN_GRANULARITY_MIB=0), UNPAGED),
        ("xpu:0", environment("kunlun"), UNPAGED | UNLIMITED),
        ("xpu:1", environment("kunlun-older"), UNPAGED | UNLIMITED),
        ("toy:1", environment(ULLAGE_PLUGINS=TOY), UNPAGED | UNLIMITED),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_back_end_conforms(name, env, lacks):
    found, _ = devices(name, "--check", env=env)
    assert list(found) == [name]
    assert not_applicable(found[name]) == lacks


def test_a_failed_check_says_why_and_exits_with_1():
    env = environment("cuda", STANDIN_FAIL="cuMemsetD8Async:0:719")
    done = ullage("devices", "cuda:0", "--check", env=env)
    assert done.returncode == 1
    assert "FAILED: under tight, cuMemsetD8Async failed with an unknown error (719)" in done.stdout


def test_the_default_is_the_first_accelerator_else_the_host():
    def default(env):
        return [name for name, each in devices(env=env)[0].items() if each["default"]]

    assert default(environment("level-zero", "cuda", backends="opencl")) == ["cuda:0"]
    assert default(environment("level-zero", backends="opencl")) == ["xpu:0"]
    assert default(environment("cuda", STANDIN_DEVICES=0)) == ["host"]
    found, _ = devices(env=environment(backends="opencl"))
    assert found["host"]["default"] == (not found["opencl:0"]["accelerator"])


def test_xpus_are_kunluns_and_then_intels():
    found, _ = devices("xpu", env=environment("level-zero", "kunlun"))
    assert [(each["index"], each["backend"]) for each in found.values()] == list(
        enumerate(["kunlun", "kunlun", "level-zero", "level-zero"])
    )


@pytest.mark.parametrize(
    ("env", "free"),
    [
        (environment("level-zero"), 512 * MIB),
        (environment("level-zero-older", ZES_ENABLE_SYSMAN=1), 512 * MIB),
        (environment("level-zero-older"), None),
        (environment("kunlun"), 512 * MIB),
        (environment("kunlun-older"), None),
        (environment("kunlun", CUDA_VISIBLE_DEVICES="GPU-1a2b"), None),
    ],
)
def test_free_memory_is_given_only_where_the_driver_reports_it(env, free):
    device = devices(env=env)[0]["xpu:0"]
    assert (device["free_bytes"], device["total_bytes"]) == (free, 512 * MIB)
    row = next(row for row in ullage("devices", env=env).stdout.splitlines() if "xpu:0" in row)
    assert ("<=" in row) == (free is None)


@pytest.mark.parametrize(
    ("backend", "env", "reason"),
    [
        ("cuda", environment(), "ULLAGE_BACKENDS leaves it out"),
        ("cuda", environment("cuda", STANDIN_DEVICES=0), "cuInit failed with CUDA_ERROR_NO_DEVICE"),
        ("cuda", environment("cuda", STANDIN_FAIL="cuDeviceGetName:1:999"), "device 1 of 2: cuDe"),
        ("kunlun", environment(backends="kunlun"), "libxpurt.so was not found"),
        ("kunlun", environment("kunlun", XPU_VISIBLE_DEVICES=" "), "XPU_VISIBLE_DEVICES is empty"),
        ("kunlun", environment("kunlun", STANDIN_FAIL="xpu_device_count:0:-13"), "Permission den"),
        ("level-zero", environment("level-zero", STANDIN_DEVICES=0), "reports no device"),
        ("opencl", environment(backends="opencl", OCL_ICD_VENDORS=ROOT / "cmake"), "no driver"),
        ("plug-in", environment(ULLAGE_PLUGINS="./absent.so"), "absent.so, but it does not load"),
        ("plug-in", environment(ULLAGE_PLUGINS=BUILD / "libullage.so"), "export ullage_backend"),
        ("plug-in", environment(ULLAGE_PLUGINS=f"{TOY}:{TOY}"), "called toy already"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_says_why_a_back_end_found_nothing(backend, env, reason):
    assert reason in devices(env=env)[1][backend]
    assert reason in ullage("devices", env=env).stdout


def test_what_only_has_cudas_name_is_not_taken_for_it(tmp_path):
    def reason():
        return devices(env=environment(backends="cuda", LD_LIBRARY_PATH=tmp_path))[1]["cuda"]

    shutil.copy(folder("cuda") / "libcuda.so.1", tmp_path / "libxpucuda.so")
    (tmp_path / "libcuda.so.1").symlink_to("libxpucuda.so")
    assert "is Kunlun's" in reason()
    shutil.copy(TOY, tmp_path / "libxpucuda.so")
    assert "it has no cuInit" in reason()
    (tmp_path / "libxpucuda.so").write_text("not a library" * 100)
    assert "does not load" in reason()


def test_a_device_that_cannot_be_opened_is_listed_with_the_cause():
    env = environment("cuda", STANDIN_FAIL="cuDevicePrimaryCtxRetain:0:2")
    found, _ = devices(env=env)
    assert "cannot open cuda:0: cuDevicePrimaryCtxRetain failed" in found["cuda:0"]["problem"]
    assert found["cuda:1"]["problem"] is None


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("tpu", "there is no device 'tpu'. Available: cuda:0, cuda:1, host."),
        ("cuda:2", "Available: cuda:0, cuda:1, host."),
        ("opencl", "opencl: ULLAGE_BACKENDS leaves it out"),
        ("\x1b[2J", "\\x1b[2J"),
        ("--jsno", "'--jsno' is not an option of devices"),
    ],
)
def test_a_wrong_word_is_refused(word, message):
    done = ullage("devices", word, env=environment("cuda"))
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


def test_every_json_key_has_an_entry():
    result = json.loads(ullage("devices", "--json", "--check", env=environment()).stdout)
    rows = [result, result["devices"][0], result["backends"][0], result["devices"][0]["checks"][0]]
    page = (ROOT / "docs/devices.md").read_text()
    assert [key for row in rows for key in row if f"`{key}`" not in page] == []
    assert "--check" in ullage("devices", "--help").stdout
