# Each campaign is a tenant, and money is in millionths. A campaign may run up to an hour
# ahead of an even spending of what is left of its day.
default_plan: campaign
plans:
  campaign:
    - {name: day, limit: paced 24000000/day ahead=1h, weighted: true}
