# Check this file with: weir check examples/policy.yaml
version: 1
default_plan: free
global:
  - {name: site, limit: 50000/s}
plans:
  free:
    - {name: burst, limit: token-bucket 10/s burst=20}
    - {name: user, limit: sliding-window 100/m, per: subject}
    - {name: search, limit: sliding-log 5/m, routes: [/search]}
    - {name: month, limit: calendar 10000/month}
  pro:
    - {name: burst, limit: token-bucket 100/s burst=200}
    - {name: tokens, limit: 40000/m, weighted: true}
    - {name: month, limit: calendar 1000000/month}
    - {name: busy, limit: in-flight 8}
    - {name: trial, limit: fixed-window 50000/h, shadow: true}
  internal: []
tenants:
  acme:
    plan: pro
    zone: Asia/Tokyo
    billing_day: 31
    overrides: {month: calendar 5000000/month}
  monitoring: {plan: internal}
