import subprocess

from helpers import BUILD


def test_the_transformer_trains_alike_under_every_policy_in_the_planned_memory():
    done = subprocess.run(
        [BUILD / "example_transformer"], text=True, capture_output=True, timeout=300
    )
    assert (done.returncode, done.stderr) == (0, "")
    table, choice = done.stdout.split("\n\n")
    rows = {line.split()[-1]: line.split() for line in table.splitlines()[1:]}
    assert len(rows) == 15
    for policy, (
        device,
        peak,
        host,
        host_peak,
        moved,
        before,
        _,
        after,
        gradients,
        _,
    ) in rows.items():
        assert (device, host, gradients) == (peak, host_peak, "identical")
        assert (int(host) > 0) == (int(moved) > 0)
        assert policy == "auto" or (int(host) > 0) == ("offload" in policy)
        assert float(after) < 0.95 * float(before)
    order = ["none", "minimal", "save_dot_except_mlp", "save_qkv_proj", "full"]
    sizes = [int(rows[policy][0]) for policy in order]
    assert sizes == sorted(set(sizes), reverse=True)
    assert sizes[-1] < int(rows["auto"][0]) < sizes[0] and choice.startswith("auto chose custom:")
