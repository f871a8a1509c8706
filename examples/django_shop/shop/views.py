from django.core.exceptions import BadRequest
from django.db import transaction
from django.http import JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

from runner.contrib.django import caller
from shop.models import Order
from shop.runners import Shop

IN_STOCK = {"kettle", "lamp"}


@require_POST
@transaction.atomic
def buy(request, item):
    order = Order.objects.create(item=item)
    caller.enqueue(Shop.on_ship, order=order.pk)
    if item not in IN_STOCK:
        raise BadRequest("out of stock")  # neither the order nor the job is left
    return JsonResponse({"order": order.pk}, status=202)


urlpatterns = [path("buy/<item>", buy)]
