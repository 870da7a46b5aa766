"""Admins' orders for workers that only their own warden can disable. A worker listens on nothing, so they wait here."""

import threading
import time
import uuid
from collections import defaultdict

from ..calls.hearings import Order, Orders

_KEPT_S = 65
_CALLS_A_SECOND = 100
_HOLD_S = 4
"""A worker's call stays open this long for an order, and is within its deadline."""
_RESULT_S = 2


class OrderBook:
    def __init__(self, hold_s: float = _HOLD_S) -> None:
        self._hold_s, self._lock = hold_s, threading.Lock()
        self._orders: dict[str, tuple[Order, float]] = {}
        self._news: dict[str, threading.Condition] = defaultdict(lambda: threading.Condition(self._lock))

    def take(self, host: str, order: Order) -> Order:
        """With no id it is a new one. With one, it waits a while for the result."""
        with self._lock:
            if not order.id:
                self._orders[host] = (order := Order(uuid.uuid4().hex, order.reason), time.monotonic() + _KEPT_S)
                self._news[host].notify_all()
                return order
            return self._news[host].wait_for(lambda: self._carried_out(host, order), _RESULT_S) or order

    def hand_out(self, host: str, done: Order | None) -> Orders:
        with self._lock:
            if done and host in self._orders and self._orders[host][0].id == done.id:
                self._orders[host] = (done, 0)
                self._news[host].notify_all()
            due = self._news[host].wait_for(lambda: self._due(host), self._hold_s)
            period_s = min(len(self._news) / _CALLS_A_SECOND, _KEPT_S - 5)
        return Orders(due, max(0, period_s - self._hold_s))

    def _due(self, host: str) -> Order | None:
        order, until_s = self._orders.get(host, (None, 0))
        return order if time.monotonic() < until_s else None

    def _carried_out(self, host: str, order: Order) -> Order | None:
        known = self._orders.get(host, (order,))[0]
        return known if known.id == order.id and known.result else None
