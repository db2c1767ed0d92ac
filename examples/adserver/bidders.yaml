# A QPS cap for each bidder. There is no default plan, so an unknown bidder is refused.
plans:
  large:
    - {name: qps, limit: 50000/s burst=5000}
  small:
    - {name: qps, limit: 100/s burst=20}
tenants:
  north: {plan: large}
  south: {plan: small}
