"""Random faults that overlap, among jobs that start, age and end."""

from functools import partial

from .world import CUTS


def inflict(world, faults=8):
    rng = world.rng
    menu = [
        *(partial(world.cut, kind) for kind in (*CUTS, "total", "total", "total")),
        world.stop_etcd,
        world.stall_watch,
        world.slow_calls,
        world.time_calls_out,
        world.power_off,
        world.kill_guard,
        world.restart_guard,
        world.kill_watcher,
        lambda _: setattr(world.controller, "crash_at", rng.randrange(16)),
    ]
    for _ in range(rng.randint(1, 2)):
        world.scheduler.submit(returns=rng.random() < 0.5, age_s=rng.choice([0, 0, 25, 60]))
    for _ in range(faults):
        for _ in range(rng.randrange(3)):
            world.clock.after(rng.uniform(0, 6), partial(_change_jobs, world))
        world.run(rng.choice([0.1, 1, 3, 6]) * rng.random())
        # The middle range is where a cut heals just as the verdict is written.
        rng.choice(menu)(rng.uniform(*rng.choice([(0.1, 3), (2.8, 4.2), (4, 12)])))
    world.run(6)
    world.controller.crash_at = None


def _change_jobs(world):
    rng, jobs = world.rng, world.scheduler.on_worker()
    if rng.random() < len(jobs) / 5:
        world.worker.finish(rng.choice(jobs))
    else:
        world.scheduler.submit(pinned=rng.random() < 0.12, returns=rng.random() < 0.5)
