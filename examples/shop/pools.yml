taskd:
  plugins:
    shop:
      command: [.venv/bin/python, -m, taskd, shop.tasks]
      env:                                 # a plugin does not inherit the daemon's environment
        DJANGO_SETTINGS_MODULE: shop.settings
        SHOP_SMTP_PORT: ${SHOP_SMTP_PORT:1025}
        SHOP_WAREHOUSE_URL: ${SHOP_WAREHOUSE_URL:http://127.0.0.1:9000/orders}
      watch: [shop/tasks.py, shop/models.py, shop/settings.py]
  executors:
    io: {core-size: 4}
