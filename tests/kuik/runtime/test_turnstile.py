import asyncio

from kuik.runtime.turnstile import Turnstile


async def passed_in_each_round(namespaces, cancel=()):
    turnstile, passed, rounds = Turnstile(), [], []

    async def enter(namespace, number):
        await turnstile.wait(namespace)
        passed.append(number)

    tasks = [asyncio.create_task(enter(namespace, number)) for number, namespace in enumerate(namespaces)]
    while not all(task.done() for task in tasks):
        await asyncio.sleep(0)
        rounds.append(passed[:])
        passed.clear()
        for number in cancel:
            tasks[number].cancel()
    return rounds


async def test_a_flood_passes_one_in_each_round_and_holds_up_no_other_namespace():
    first, *later = await passed_in_each_round(["flood"] * 4 + ["quiet"])
    assert first == [0, 4]
    assert [each for each in later if each] == [[1], [2], [3]]


async def test_the_queue_goes_on_past_tasks_that_gave_up():
    rounds = await passed_in_each_round(["flood"] * 5, cancel=(1, 2))
    assert [each for each in rounds if each] == [[0], [3], [4]]
