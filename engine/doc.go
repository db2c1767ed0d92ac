// Package engine enforces a policy of quotas for many tenants.
//
// A [Policy] gives each tenant a plan, and each plan some named limits, for the
// tenant as a whole or for each subject within it. [Engine.Take] decides all the
// limits of a request together: either every one is charged, or none is. Usage
// is kept when the policy or a tenant's plan changes and, with [WithSnapshot],
// across a restart.
package engine
