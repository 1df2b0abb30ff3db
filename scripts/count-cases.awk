# Reads CTest's LastTest.log files. Lists the cases that were skipped or failed, and ends with the
# totals. A case prints "ok NAME (TIME)" in C, and "NAME (WHERE) ... ok" in Python, where a docstring
# or a warning may split the line. A program that fails without naming a case counts as one failure.
# -v least_failures=N is for what failed outside the tests, such as a build.

function note_skip(reason) {
    skipped++
    if (!(reason in skips))
        reasons[++reason_count] = reason
    skips[reason]++
}

function note_failure(name) {
    failed++
    has_failed = 1
    failures = failures "FAILED: " build ": " program name "\n"
}

FNR == 1 { build = FILENAME; sub(/\/Testing\/.*/, "", build) }
/^[0-9]+\/[0-9]+ Testing: / { program = $3; has_failed = 0; why = "" }

/^skipped: / { why = substr($0, 10) }
/^ok   [a-z0-9_]+ \(/ || /^([^ ].* \.\.\. )?ok$/ { passed++; why = "" }
/^skip [a-z0-9_]+ \(/ { note_skip(why); why = "" }
/^test_.* \.\.\. skipped / { sub(/.* \.\.\. skipped ./, ""); sub(/.$/, ""); note_skip($0) }
/^FAIL [a-z0-9_]+ \(/ || /^(FAIL|ERROR): test_/ { note_failure(" " $2) }

/^<end of output>$/ && why != "" { note_skip(why) }
/^Test (Failed\.|Fail Reason:)$/ && !has_failed { note_failure("") }

END {
    for (i = 1; i <= reason_count; i++)
        printf "%d skipped: %s\n", skips[reasons[i]], reasons[i]
    if (failed < least_failures)
        failed = least_failures
    printf "%s%d passed, %d failed, %d skipped\n", failures, passed, failed, skipped
}
