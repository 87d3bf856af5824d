import os
from pathlib import Path

DATA = Path(__file__).resolve().parents[1]

TASKS = {"default": {"BACKEND": "taskd.django.Backend", "QUEUES": ["default", "io"]}}

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": DATA / "shop.sqlite3",
        "ATOMIC_REQUESTS": True,
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},
    }
}
MEDIA_ROOT = DATA / "media"
EMAIL_PORT = int(os.environ.get("SHOP_SMTP_PORT", 1025))
EMAIL_HOST = "127.0.0.1"
DEFAULT_FROM_EMAIL = "shop@example.com"
WAREHOUSE_URL = os.environ.get("SHOP_WAREHOUSE_URL", "http://127.0.0.1:9000/orders")

ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
INSTALLED_APPS = ["shop"]
ROOT_URLCONF = "shop.views"
