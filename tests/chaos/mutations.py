"""Takes a guard out of the Lua, to show that the checker notices."""

from apexq.store import scripts

MUTATIONS = {
    "fencing": {
        "leases.lua": [
            (
                "  leases.drop(token)\n  call('ZADD', key.lost",
                "  call('ZREM', key.expiries, token)\n  call('ZADD', key.lost",
            )
        ],
        "commit.lua": [
            (
                "local queue, policy",
                "step = step or {name = lease.step:match('^(.-):')}\nlocal queue, policy",
            ),
            (
                "if not leases.close_if_aborted(job, step) then\n  outcomes",
                "if job.status ~= 'Aborted' then\n  outcomes",
            ),
        ],
    },
    "fire-guard": {
        "fire.lua": [
            ("trigger.revision == fire.revision", "true"),
            ("trigger.id .. fire.time", "shared.next_order()"),
        ],
    },
}


def mutate(name):
    read = scripts._read

    def read_mutated(path):
        source = read(path)
        for old, new in MUTATIONS[name].get(path.name, []):
            assert old in source, f"The mutation {name} no longer fits {path.name}"
            source = source.replace(old, new)
        return source

    scripts._read = read_mutated
