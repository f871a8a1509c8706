from runner import Runner, cron, retry, then
from shop.models import Order


class Shop(Runner):
    @retry(4, delay="10s")
    @then("notify")
    def on_ship(self, order: int):
        Order.objects.filter(pk=order).update(parcel=f"P-{order}")
        return {"parcel": f"P-{order}"}

    def on_notify(self, parcel: str):
        print(f"{parcel} is on its way")

    @cron("0 6 * * *")
    async def report(self):
        print(await Order.objects.filter(parcel="").acount(), "orders wait to be shipped")
