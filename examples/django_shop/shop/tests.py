from django.test import TestCase

from runner.contrib.django import caller
from shop.models import Order


class BuyingTests(TestCase):
    def test_an_order_is_shipped(self):
        self.client.post("/buy/kettle")
        self.assertEqual(caller.work(inline=True)["succeeded"], 2)
        order = Order.objects.get()
        self.assertEqual(order.parcel, f"P-{order.pk}")

    def test_a_refused_order_leaves_no_job(self):
        self.assertEqual(self.client.post("/buy/piano").status_code, 400)
        self.assertEqual(caller.jobs.list(), [])
