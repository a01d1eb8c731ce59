from apexq.cron import Cron
from apexq.errors import CronError
