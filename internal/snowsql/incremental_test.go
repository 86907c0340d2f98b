package snowsql

import (
	"fmt"
	"strings"
	"testing"
)

func TestObstaclesToIncrementalRefreshAreFoundWhereTheyStand(t *testing.T) {
	for sql, want := range map[string]string{
		"select distinct a, lag(a) over (order by b), min_by(a, b) from t join t u using (a) order by 1":            "",
		"with c as (select a from t union select a from u) select count(*) from (select * from c) group by a":       "",
		"select f.value from t left join u on t.a = u.a and t.b = u.b, lateral flatten(v) f":                        "",
		"select a from t where b > current_date - 1 having max(b) < sysdate() qualify rank() over (order by b) = 1": "",
		"with t as (select a from t union all select a from t) select seq from t":                                   "",

		"select a,\n current_timestamp() from t limit 5":                        "2:2 CURRENT_TIMESTAMP outside a filter, 2:35 LIMIT",
		"select a from t where a not in (select current_date from u)":           "1:25 a subquery outside FROM, 1:40 CURRENT_DATE outside a filter",
		"select top 1 (select 1) from t where exists (select 1)":                "1:12 TOP, 1:14 a subquery outside FROM, 1:38 a subquery outside FROM",
		"select a from t minus select a from u":                                 "1:17 EXCEPT",
		"select median(a), uuid_string() from t group by rollup (a)":            "1:8 MEDIAN, 1:19 UUID_STRING, 1:49 ROLLUP",
		"with r as (select 1 a union all select a from r) select a from r":      "1:6 a recursive CTE",
		"select 1 from t left join u on t.a < u.a, lateral (select 1)":          "1:17 an outer join on anything but equalities, 1:43 a lateral subquery",
		"select f.seq, s.nextval from t, lateral flatten(v) f":                  "1:8 the SEQ column of FLATTEN, 1:15 a sequence",
		"select rank() over (order by a rows 2 preceding) from table(split(a))": "1:8 RANK over a sliding frame, 1:55 the table function SPLIT",
		"select any_value(a), current_user() from t sample (1), @files":         "1:8 ANY_VALUE!, 1:22 CURRENT_USER!, 1:44 SAMPLE!, 1:56 a stage as a source!",
	} {
		stmt, err := Parse(sql)
		if err != nil {
			t.Fatalf("%s: %v", sql, err)
		}
		var found []string
		for _, o := range IncrementalObstacles(stmt.(*Query)) {
			text := fmt.Sprintf("%d:%d %s", o.Line, o.Column, o.Construct)
			if o.Forbidden {
				text += "!"
			}
			found = append(found, text)
		}
		if got := strings.Join(found, ", "); got != want {
			t.Errorf("%s\n got: %s\nwant: %s", sql, got, want)
		}
	}
}
