<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="Mocha Tests" time="0.012" tests="9" failures="6" skipped="1">
  <testsuite name="Root Suite" timestamp="2027-01-08T07:21:58" tests="0" time="0.000" failures="0">
  </testsuite>
  <testsuite name="triage" timestamp="2027-01-08T07:21:58" tests="7" file="t.js" time="0.011" failures="5">
    <testcase name="triage late order" time="0.000" classname="late order">
    </testcase>
    <testcase name="triage double charge" time="0.001" classname="double charge">
      <failure message="&apos;shipping&apos; == &apos;billing&apos;" type="AssertionError"><![CDATA[AssertionError [ERR_ASSERTION]: 'shipping' == 'billing'
    at Context.<anonymous> (t.js:4:36)
    at process.processImmediate (node:internal/timers:574:21)

      + expected - actual

      -shipping
      +billing
      ]]></failure>
    </testcase>
    <testcase name="triage slow" time="0.005" classname="slow">
      <failure message="Timeout of 5ms exceeded. For async tests and hooks, ensure &quot;done()&quot; is called; if returning a Promise, ensure it resolves. (t.js)" type="Error"><![CDATA[Error: Timeout of 5ms exceeded. For async tests and hooks, ensure "done()" is called; if returning a Promise, ensure it resolves. (t.js)
    at listOnTimeout (node:internal/timers:685:17)
    at process.processTimers (node:internal/timers:618:7)]]></failure>
    </testcase>
    <testcase name="triage rate limit" time="0.001" classname="rate limit">
      <failure message="429 Rate limit reached" type="Error"><![CDATA[Error: 429 Rate limit reached
    at Context.<anonymous> (t.js:6:73)
    at process.processImmediate (node:internal/timers:574:21)]]></failure>
    </testcase>
    <testcase name="triage offline" time="0.000" classname="offline">
      <failure message="fetch failed" type="TypeError"><![CDATA[TypeError: fetch failed
    at Context.<anonymous> (t.js:7:31)
    at process.processImmediate (node:internal/timers:574:21)]]></failure>
    </testcase>
    <testcase name="triage word" time="0.000" classname="word">
      <failure message="APIError: wrong" type="AssertionError"><![CDATA[AssertionError [ERR_ASSERTION]: APIError: wrong
    at Context.<anonymous> (t.js:8:27)
    at process.processImmediate (node:internal/timers:574:21)

      + expected - actual

      -false
      +true
      ]]></failure>
    </testcase>
  </testsuite>
  <testsuite name="refunds" timestamp="2027-01-08T07:21:58" tests="2" file="t.js" time="0.000" failures="1">
    <testcase name="refunds &quot;before all&quot; hook for &quot;a&quot;" time="0.000" classname="&quot;before all&quot; hook for &quot;a&quot;">
      <failure message="no fixture" type="Error"><![CDATA[Error: no fixture
    at Context.<anonymous> (t.js:11:50)
    at process.processImmediate (node:internal/timers:574:21)]]></failure>
    </testcase>
  </testsuite>
</testsuites>