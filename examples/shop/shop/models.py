from django.db import models


class Product(models.Model):
    name = models.CharField(max_length=100)
    stock = models.IntegerField()
    photo = models.FileField(upload_to="photos")
    thumbnail = models.FileField(upload_to="thumbnails", blank=True)


class Order(models.Model):
    product = models.ForeignKey(Product, on_delete=models.PROTECT)
    email = models.EmailField()
