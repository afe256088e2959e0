package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func promtool(t *testing.T, content string, args ...string) {
	t.Helper()
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("promtool is not installed")
	}
	path := filepath.Join(t.TempDir(), "input.yml")
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.CommandContext(t.Context(), "promtool", append(args, path)...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}

func docFile(t *testing.T, name string) (path, content string) {
	path, _ = filepath.Abs("../docs/" + name)
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return path, string(data)
}

// A series is "name labels values", with a sample a minute. Each alert has series that make it fire at
// minute 25, unless it says another, and near misses that do not.
var alertCases = map[string]struct {
	fire, quiet string
	minute      int
}{
	"OpenFailed":      {fire: `store_operations_total error_type="locked" _x24 1+0x9`, quiet: `store_operations_total error_type="exists" 0+1x30`},
	"ProviderStopped": {fire: `provider_requests_total error_type="stopped" _x24 1+0x9`, quiet: `provider_requests_total error_type="stopped" 1+0x14 stale 1+0x15`},
	"RolledBack":      {fire: `append_requests_total error_type="rolled_back" _x24 1+0x9`, quiet: `append_requests_total error_type="offset_conflict" 0+1x30`},
	"NotOwner":        {fire: `gc_root_kept headwater_veto="not_owner" 0+0x20 3+0x9`, quiet: `gc_root_kept headwater_veto="commit" 9+0x30`},
	"ProviderPanics":  {fire: `provider_requests_total error_type="panicked" _x24 1+0x9`, quiet: `provider_requests_total error_type="conflict" 0+9x30`},
	"ProviderDenied":  {fire: `provider_requests_total error_type="denied" _x24 1+0x9`, quiet: `provider_requests_total error_type="not_found" 0+9x30`},
	"StorageFull":     {fire: `provider_requests_total error_type="no_space" 5+0x22 6+0x9`, quiet: `provider_requests_total error_type="not_found" 0+9x30`},
	"ProviderFailing": {
		fire:  `provider_requests_total error_type="timeout" 0+20x30; provider_requests_total error_type="" 0+80x30`,
		quiet: `provider_requests_total error_type="timeout" 0+5x30; provider_requests_total error_type="conflict" 0+95x30`,
	},
	"ProviderStalled":     {fire: `provider_stall_seconds headwater_provider="p" 0+0x20 25+60x9`, quiet: `provider_stall_seconds headwater_provider="p" 0+0x24 25 0+0x9`},
	"SlowLedgerWAL":       {fire: took("append_wal", `headwater_storage="ledger"`, "0.5", "1"), quiet: took("append_wal", `headwater_storage="object"`, "0.5", "1")},
	"SlowObjectWAL":       {fire: took("append_wal", `headwater_storage="object"`, "5", "10"), quiet: took("append_wal", `headwater_storage="object"`, "2.5", "5")},
	"SlowCommit":          {fire: took("append_commit", `job="j"`, "0.5", "1"), quiet: took("append_commit", `job="j"`, "0.1", "0.25")},
	"SlowCompletion":      {fire: took("append_completion", `job="j"`, "10", "30"), quiet: took("append_completion", `job="j"`, "1", "2.5")},
	"AppendsInDoubt":      {fire: `append_requests_total headwater_outcome="may_have_committed" _x20 1+0x9`, quiet: `append_requests_total headwater_outcome="known_not_committed" 0+9x30`},
	"SettlementExpired":   {fire: `append_settlements_total error_type="expired" _x20 1+0x9`, quiet: `append_settlements_total error_type="aborted" 0+1x30`},
	"LaneSuspended":       {fire: `append_suspended headwater_stream="s" _x22 1+0x9`, quiet: `append_suspended headwater_stream="s" _x24 1 stale`},
	"AppendsRefused":      {fire: `append_refusals_total error_type="lagging" 0+1x30`, quiet: `append_refusals_total error_type="invalid" 0+1x30`},
	"AppendsWaiting":      {fire: `append_admission_waiting job="j" 3+0x30`, quiet: `append_admission_waiting job="j" 3+0x19 0 3+0x9`},
	"StaleWriter":         {fire: `append_refusals_total error_type="fenced" 0+1x30`, quiet: `append_refusals_total error_type="fenced" _x10 50+0x20`},
	"LeaseLost":           {fire: `coord_leases_total headwater_lease="lost" _x24 1+0x9`, quiet: `coord_leases_total headwater_lease="released" 0+1x30`},
	"Damage":              {fire: `read_requests_total error_type="damaged" _x24 1+0x9`, quiet: `read_requests_total error_type="trimmed" 0+1x30`},
	"ReadsOverBudget":     {fire: `read_requests_total error_type="over_budget" 0+1x30`, quiet: `read_requests_total error_type="over_budget" _x20 1+0x9`},
	"ReadsFailingOver":    {fire: `read_events_total headwater_read_event="provider_failure" 0+1x30`, quiet: `read_events_total headwater_read_event="provider_failure" _x20 1+0x9`},
	"BadSource":           {fire: `read_events_total headwater_read_event="candidate_rejected" _x20 1+0x9`, quiet: `read_events_total headwater_read_event="stale_cache" 0+1x30`},
	"Quarantined":         {fire: `read_quarantines_total headwater_quarantine="set" _x20 1+0x9`, quiet: `read_quarantines_total headwater_quarantine="lifted" _x20 1+0x9`},
	"MaterializeLagging":  {fire: `materialize_lag_age_seconds headwater_stream="s" 0+60x30`, quiet: `materialize_lag_age_seconds headwater_stream="s" 30+0x30`},
	"TaskFailed":          {fire: `materialize_task_count headwater_task_state="failed" 0+0x20 1+0x9`, quiet: `materialize_task_count headwater_task_state="claimed" 2+0x30`},
	"BadMaterialization":  {fire: `materialize_events_total headwater_materialize_event="verification_mismatch" _x20 1+0x9`, quiet: `materialize_events_total headwater_materialize_event="reply_lost" 0+1x30`},
	"RetirementBlocked":   {fire: `materialize_blockers_total headwater_blocker="no_fallback" 0+1x30`, quiet: `materialize_blockers_total headwater_blocker="fallback_window" 0+1x30`},
	"WatermarkStuck":      {fire: `consume_stall_seconds headwater_cursor="c" 0+60x30`, quiet: `consume_stall_seconds headwater_cursor="c" 30+0x30`},
	"DeadLetters":         {fire: `consume_deliveries_total headwater_delivery="dead_letter" _x20 1+0x9`, quiet: `consume_deliveries_total headwater_delivery="failed" 0+1x30`},
	"HandlerPanics":       {fire: `consume_deliveries_total headwater_delivery="panicked" _x20 1+0x9`, quiet: `consume_deliveries_total headwater_delivery="done" 0+1x30`},
	"Unopened":            {fire: `server_unopened headwater_stream="s" _x20 1+0x9`, quiet: `server_unopened headwater_stream="s" _x24 1 stale`},
	"NotActivated":        {fire: `server_activations_total error_type="newer_format" _x20 1+0x9`, quiet: `server_activations_total error_type="timeout" 0+1x30`},
	"LoginsRefused":       {fire: `server_disconnects_total headwater_reason="unauthenticated" 0+1x30`, quiet: `server_disconnects_total headwater_reason="malformed" 0+1x30`},
	"ConnectionsRefused":  {fire: `server_disconnects_total headwater_reason="too_many" _x20 1+0x9`, quiet: `server_disconnects_total headwater_reason="too_large" 0+1x30`},
	"TrimHeld":            {fire: `gc_trim_held headwater_stream="s" 9+0x400`, quiet: `gc_trim_held headwater_stream="s" 0+0x99 9+0x300`, minute: 400},
	"DeadSpace":           {fire: `space_unreclaimed_bytes job="j" 9+0x40`, quiet: `space_unreclaimed_bytes job="j" 0+0x19 9+0x20`, minute: 40},
	"EraseOverdue":        {fire: `space_erase_overdue_seconds job="j" 0+60x30`, quiet: `space_erase_overdue_seconds job="j" 0+0x30`},
	"GCInDoubt":           {fire: `gc_root_kept headwater_veto="doubt" 1+0x40`, quiet: `gc_root_kept headwater_veto="lease" 9+0x40`, minute: 40},
	"LedgerHazard":        {fire: `gc_hazards job="j" 1+0x70`, quiet: `gc_hazards job="j" 0+0x70`, minute: 70},
	"Orphans":             {fire: `gc_orphans headwater_orphan="past_grace" 1+0x70`, quiet: `gc_orphans headwater_orphan="in_grace" 1+0x70`, minute: 70},
	"InventoryIncomplete": {fire: `gc_events_total headwater_gc_event="inventory_incomplete" _x20 1+0x9`, quiet: `gc_events_total headwater_gc_event="root_drift" 0+1x30`},
	"DamageFound":         {fire: `scrub_damaged job="j" 1+0x30`, quiet: `scrub_damaged job="j" 0+0x30`},
	"ScrubBehind":         {fire: `scrub_unverified_age_seconds job="j" 2592000+60x30`, quiet: `scrub_unverified_age_seconds job="j" 1209600+60x30`},
	"InventoryStale":      {fire: `gc_inventory_age_seconds job="j" 86000+60x30`, quiet: `gc_inventory_age_seconds job="j" 0+60x30`},
}

// took is a histogram of which every sample lies between two bounds.
func took(name, label, low, high string) string {
	return fmt.Sprintf(`%[1]s %[2]s,le="%[3]s" 0+0x30; %[1]s %[2]s,le="%[4]s" 0+9x30; %[1]s %[2]s,le="+Inf" 0+9x30`, name+"_duration_seconds_bucket", label, low, high)
}

func TestEachAlertFiresAloneAndOnlyForItsStore(t *testing.T) {
	path, rules := docFile(t, "alerts.yml")
	promtool(t, rules, "check", "rules", "--lint-fatal")
	tests := fmt.Sprintf("rule_files: [%q]\ntests:\n", path)
	for _, match := range regexp.MustCompile(`alert: Headwater(\w+)`).FindAllStringSubmatch(rules, -1) {
		c, found := alertCases[match[1]]
		if !found {
			t.Fatalf("%s has no case", match[1])
		}
		tests += "- interval: 1m\n  input_series:\n"
		for store, all := range map[string]string{"bad": c.fire, "good": c.quiet} {
			for series := range strings.SplitSeq(all, "; ") {
				parts := strings.SplitN(series, " ", 3)
				tests += fmt.Sprintf("  - {series: 'headwater_%s{headwater_store=%q,%s}', values: '%s'}\n", parts[0], store, parts[1], parts[2])
			}
		}
		tests += fmt.Sprintf(`  promql_expr_test:
  - expr: count by (alertname, headwater_store) (ALERTS{alertstate="firing"})
    eval_time: %dm
    exp_samples: [{labels: '{alertname="Headwater%s",headwater_store="bad"}', value: 1}]
`, max(c.minute, 25), match[1])
	}
	promtool(t, tests, "test", "rules")
}

func TestTheDashboardsQueriesParse(t *testing.T) {
	var board struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if _, text := docFile(t, "dashboard.json"); json.Unmarshal([]byte(text), &board) != nil || len(board.Panels) == 0 {
		t.Fatal("the dashboard has no panels")
	}
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range board.Panels {
		for j, target := range panel.Targets {
			rules += fmt.Sprintf("  - {record: 'panel:%d:%d', expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	promtool(t, rules, "check", "rules")
}
