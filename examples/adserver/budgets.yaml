# Each campaign is a tenant, and money is in millionths. The bucket spreads the day's
# budget over the day, and lets a campaign run up to an hour ahead.
default_plan: campaign
plans:
  campaign:
    - {name: day, limit: calendar 24000000/day, weighted: true}
    - {name: pace, limit: 24000000/d burst=1000000, weighted: true}
