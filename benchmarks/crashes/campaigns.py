"""The campaigns that keep a crew at work while things go wrong."""

import contextlib
import random
from collections.abc import Iterator

from postgres_server import PostgresServer

from .crew import Crew
from .disks import Disk
from .places import Place, ServedPlace
from .trial import Trial


def kills(trial: Trial, count: int) -> None:
    for share in shares(count, 100):
        place = Place(*trial.next_place(), alter=trial.build)
        with trial.judging(place), Crew(place, 2, trial.tally) as crew:
            for _ in range(share):
                crew.kill_next()


def served(trial: Trial, count: int) -> None:
    """`count` agents and operators are killed, and replicas and PostgreSQL besides."""
    with PostgresServer() as server:
        for share in shares(count, 100):
            place = ServedPlace(*trial.next_place(), server)
            chance = random.Random(place.seed)
            with trial.judging(place), Crew(place, 4, trial.tally) as crew:
                for number in range(share):
                    crew.kill_next()
                    if number % 10 == 5:
                        replica = chance.choice(place.replicas)
                        replica.kill()
                        _check_output(place, replica.output)
                        replica.start()
                        trial.tally["kills of a replica"] += 1
                    elif number % 40 == 10:
                        server.kill()
                        server.start()
                        trial.tally["kills of PostgreSQL"] += 1
                for replica in place.replicas:
                    _check_output(place, replica.output)


def full_disk(trial: Trial, count: int) -> None:
    for share in shares(count, 10):
        with _on_a_disk(trial) as (disk, crew, chance):
            for _ in range(share):
                disk.fill(chance.randrange(1 << 19))
                trial.tally["fillings of the disk"] += 1
                for _ in range(4):
                    crew.kill_next()
                disk.free()
                for _ in range(4):
                    crew.kill_next()


def power_loss(trial: Trial, count: int) -> None:
    for share in shares(count, 20):
        with _on_a_disk(trial) as (disk, crew, chance):
            for _ in range(share):
                for _ in range(chance.randrange(4)):
                    crew.kill_next()
                crew.next_victim()
                crew.stop_all()
                if chance.random() < 0.5:
                    disk.write_back_some(chance)
                photograph = disk.photograph()
                crew.kill_all()
                disk.restart_from(photograph)
                trial.tally["power cuts"] += 1


@contextlib.contextmanager
def _on_a_disk(trial: Trial) -> Iterator[tuple[Disk, Crew, random.Random]]:
    folder, seed = trial.next_place()
    with Disk(folder.with_suffix(".disk")) as disk:
        place = Place(folder, seed, disk.root / "wal", trial.build)
        with trial.judging(place), Crew(place, 2, trial.tally) as crew:
            yield disk, crew, random.Random(seed)


def shares(count: int, most: int) -> list[int]:
    """Each share gets a new log, so that judging stays quick and a violation is easy to study."""
    return [min(most, count - done) for done in range(0, count, most)]


def _check_output(place: Place, output: str) -> None:
    if "Traceback" in output:
        (place.folder / "replica-failure").write_text(output)
        place.ledger.add("problem", note="a replica printed a traceback")
