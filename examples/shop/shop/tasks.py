import json
import logging
from io import BytesIO
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import taskd
from django.conf import settings
from django.core.files.base import ContentFile
from django.core.mail import send_mail
from django.tasks import task
from PIL import Image, UnidentifiedImageError
from taskd.django import rules

from .models import Order, Product

log = logging.getLogger(__name__)


@task
@rules(timeout="1m")
def make_thumbnail(product_id: int) -> list[int]:
    product = Product.objects.get(id=product_id)
    try:
        with product.photo.open() as file:
            image = Image.open(file).convert("RGB")
    except UnidentifiedImageError:
        raise taskd.GiveUp("the photo is not an image") from None
    image.thumbnail((160, 160))
    image.save(jpeg := BytesIO(), "JPEG")
    product.thumbnail.save(f"{product.id}.jpg", ContentFile(jpeg.getvalue()), save=False)
    product.save(update_fields=["thumbnail"])
    return list(image.size)


@task(queue_name="io")
@rules(timeout="30s", max_attempts=5)
def send_receipt(order_id: int) -> None:
    order = Order.objects.select_related("product").get(id=order_id)
    send_mail(f"Your order {order.id}", f"Thank you for buying {order.product.name}.", None, [order.email])
    log.info("sent the receipt for order %d", order.id)


@task(queue_name="io")
@rules(timeout="30s", max_attempts=10, retry_delay="200ms")
def notify_warehouse(order_id: int) -> None:
    order = Order.objects.get(id=order_id)
    body = json.dumps({"order": order.id, "product": order.product_id}).encode()
    # A task may run twice, so the receiver gets a key that is the same each time.
    headers = {"Content-Type": "application/json", "Idempotency-Key": taskd.current().id}
    try:
        urlopen(Request(settings.WAREHOUSE_URL, body, headers)).close()
    except HTTPError as error:
        if (seconds := error.headers.get("Retry-After", "")).isdigit():
            raise taskd.RetryIn(int(seconds), "the warehouse is busy") from error
        raise
