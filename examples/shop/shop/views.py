from django.db import transaction
from django.db.models import F
from django.http import Http404, HttpRequest, JsonResponse
from django.shortcuts import get_object_or_404
from django.tasks import default_task_backend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.urls import path
from django.views.decorators.http import require_POST

from .models import Order, Product
from .tasks import make_thumbnail, notify_warehouse, send_receipt


@require_POST
def add_product(request: HttpRequest) -> JsonResponse:
    product = Product.objects.create(
        name=request.POST["name"], stock=request.POST["stock"], photo=request.FILES["photo"]
    )
    return JsonResponse({"product": product.id, "job": make_thumbnail.enqueue(product.id).id}, status=201)


@require_POST
def add_order(request: HttpRequest) -> JsonResponse:
    product = get_object_or_404(Product, id=request.POST["product"])
    order = Order.objects.create(product=product, email=request.POST["email"])
    # These reach taskd only when the request's transaction commits.
    send_receipt.enqueue(order.id)
    notify_warehouse.enqueue(order.id)
    if not Product.objects.filter(id=product.id, stock__gt=0).update(stock=F("stock") - 1):
        transaction.set_rollback(True)
        return JsonResponse({"error": "sold out"}, status=409)
    return JsonResponse({"order": order.id}, status=201)


@transaction.non_atomic_requests
def show_job(request: HttpRequest, id: str) -> JsonResponse:
    try:
        job = default_task_backend.get_result(id)
    except TaskResultDoesNotExist:
        raise Http404 from None
    return JsonResponse(
        {"status": job.status, "value": job.return_value if job.status == "SUCCESSFUL" else None}
    )


urlpatterns = [path("products", add_product), path("orders", add_order), path("jobs/<id>", show_job)]
