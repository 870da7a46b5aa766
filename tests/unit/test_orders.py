"""An admin's order for an HTCondor worker, on its way through the watcher."""

from concurrent.futures import ThreadPoolExecutor

from msgspec.structs import replace

from mulligan.common.blame.orders import OrderBook
from mulligan.common.calls.hearings import Order


def test_a_worker_whose_call_is_open_gets_the_order_in_that_call():
    book = OrderBook(hold_s=60)
    with ThreadPoolExecutor() as pool:
        call = pool.submit(book.hand_out, "n1", None)
        order = book.take("n1", Order("", "a bad disk"))
        assert call.result().order == order


def test_an_order_goes_to_its_own_worker_until_its_result_is_back():
    book = OrderBook(hold_s=0)
    order = book.take("n1", Order("", "a bad disk"))
    assert [book.hand_out(host, None).order for host in ("n2", "n1", "n1")] == [None, order, order]
    assert book.hand_out("n1", replace(order, result="done")).order is None
    assert book.take("n1", order).result == "done"


def test_the_result_of_an_older_order_does_not_settle_a_newer_one():
    book = OrderBook(hold_s=0)
    old, new = book.take("n1", Order("", "a bad disk")), book.take("n1", Order(""))
    assert book.hand_out("n1", replace(old, result="done")).order == new


def test_a_large_pool_makes_a_hundred_calls_a_second():
    book = OrderBook(hold_s=0)
    assert [book.hand_out(f"n{number}", None) for number in range(5000)][-1].call_again_s == 50
