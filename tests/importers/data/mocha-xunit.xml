<testsuite name="Mocha Tests" tests="7" failures="0" errors="6" skipped="0" timestamp="Fri, 08 Jan 2027 07:20:44 GMT" time="0.01">
<testcase classname="triage" name="late order" file="t.js" time="0"/>
<testcase classname="triage" name="double charge" file="t.js" time="0.001"><failure>&#x27;shipping&#x27; == &#x27;billing&#x27;

      + expected - actual

      -shipping
      +billing
      
AssertionError [ERR_ASSERTION]: &#x27;shipping&#x27; == &#x27;billing&#x27;
    at Context.&#x3C;anonymous&#x3E; (t.js:4:36)
    at process.processImmediate (node:internal/timers:574:21)</failure></testcase>
<testcase classname="triage" name="slow" file="t.js" time="0.005"><failure>Timeout of 5ms exceeded. For async tests and hooks, ensure &#x22;done()&#x22; is called; if returning a Promise, ensure it resolves. (t.js)
Error: Timeout of 5ms exceeded. For async tests and hooks, ensure &#x22;done()&#x22; is called; if returning a Promise, ensure it resolves. (t.js)
    at listOnTimeout (node:internal/timers:685:17)
    at process.processTimers (node:internal/timers:618:7)</failure></testcase>
<testcase classname="triage" name="rate limit" file="t.js" time="0"><failure>429 Rate limit reached
Error: 429 Rate limit reached
    at Context.&#x3C;anonymous&#x3E; (t.js:6:73)
    at process.processImmediate (node:internal/timers:574:21)</failure></testcase>
<testcase classname="triage" name="offline" file="t.js" time="0"><failure>fetch failed
TypeError: fetch failed
    at Context.&#x3C;anonymous&#x3E; (t.js:7:31)
    at process.processImmediate (node:internal/timers:574:21)</failure></testcase>
<testcase classname="triage" name="word" file="t.js" time="0"><failure>APIError: wrong

      + expected - actual

      -false
      +true
      
AssertionError [ERR_ASSERTION]: APIError: wrong
    at Context.&#x3C;anonymous&#x3E; (t.js:8:27)
    at process.processImmediate (node:internal/timers:574:21)</failure></testcase>
<testcase classname="triage" name="skipped" file="t.js" time="0"><skipped/></testcase>
<testcase classname="refunds" name="&#x22;before all&#x22; hook for &#x22;a&#x22;" file="t.js" time="0"><failure>no fixture
Error: no fixture
    at Context.&#x3C;anonymous&#x3E; (t.js:11:50)
    at process.processImmediate (node:internal/timers:574:21)</failure></testcase>
</testsuite>
