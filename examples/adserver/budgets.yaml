# Each campaign is a tenant, and money is in millionths. A campaign may run up to an hour ahead
# of an even spending of its flight. There is no default plan, so a mistyped campaign is denied.
plans:
  campaign:
    - {name: flight, limit: paced 336000000/flight ahead=1h, weighted: true}
    - {name: day, limit: calendar 48000000/day, weighted: true}
