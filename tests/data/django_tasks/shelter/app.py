from apexq import App
from apexq.django import atomic_step

app = App("shelter", middleware=[atomic_step])
