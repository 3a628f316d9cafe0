CREATE TABLE public.openfeature_events (
    event_id text NOT NULL,
    kind text NOT NULL,
    context_kind text NOT NULL,
    user_key text NOT NULL,
    created_at timestamp with time zone NOT NULL,
    key text NOT NULL,
    variation text,
    value jsonb,
    is_default boolean,
    version text,
    source text,
    tracking_value double precision,
    tracking_details jsonb,
    evaluation_context jsonb,
    assignment jsonb
);
INSERT INTO public.openfeature_events VALUES ('9f32906aa08022951858000000000000', 'feature', 'user', '007', '2026-12-29 04:11:14.993+00', 'checkout', 'off', 'false', false, '3', 'SERVER', NULL, NULL, NULL, '{"reason": "SPLIT", "weights": {"on": 50, "off": 50}, "attributes": {"plan": "pro"}}');
INSERT INTO public.openfeature_events VALUES ('9f32906aa08022951858000000000001', 'feature', 'user', '=1+1', '2026-12-29 04:11:14.994+00', 'checkout', 'off', 'false', false, '3', 'SERVER', NULL, NULL, NULL, '{"reason": "SPLIT", "weights": {"on": 50, "off": 50}, "attributes": {"plan": "pro"}}');
INSERT INTO public.openfeature_events VALUES ('9f32906aa08022951858000000000002', 'feature', 'user', 'a;b "c"
d', '2026-12-29 04:11:14.994+00', 'checkout', 'off', 'false', false, '3', 'SERVER', NULL, NULL, NULL, '{"reason": "SPLIT", "weights": {"on": 50, "off": 50}, "attributes": {"plan": "pro"}}');
INSERT INTO public.openfeature_events VALUES ('9f32906aa08022951858000000000003', 'feature', 'user', 'é😀', '2026-12-29 04:11:14.994+00', 'checkout', 'off', 'false', false, '3', 'SERVER', NULL, NULL, NULL, '{"reason": "SPLIT", "weights": {"on": 50, "off": 50}, "attributes": {"plan": "pro"}}');
INSERT INTO public.openfeature_events VALUES ('9f32906aa08022951858000000000004', 'feature', 'user', '''quoted', '2026-12-29 04:11:14.994+00', 'checkout', 'on', 'true', false, '3', 'SERVER', NULL, NULL, NULL, '{"reason": "SPLIT", "weights": {"on": 50, "off": 50}, "attributes": {"plan": "pro"}}');
INSERT INTO public.openfeature_events VALUES ('9f32906aa08022951858000000000005', 'feature', 'user', 'ann', '2026-12-29 04:11:14.994+00', 'checkout', 'on', 'true', false, '3', 'SERVER', NULL, NULL, NULL, '{"reason": "SPLIT", "weights": {"on": 50, "off": 50}, "attributes": {"plan": "pro"}}');
INSERT INTO public.openfeature_events VALUES ('9f32906aa08022951858000000000006', 'feature', 'user', 'bob', '2026-12-29 04:11:14.994+00', 'checkout', 'on', 'true', false, '3', 'SERVER', NULL, NULL, NULL, '{"reason": "SPLIT", "weights": {"on": 50, "off": 50}, "attributes": {"plan": "pro"}}');
INSERT INTO public.openfeature_events VALUES ('9f32906aa08022951858000000000007', 'feature', 'user', 'cy', '2026-12-29 04:11:14.994+00', 'checkout', 'on', 'true', false, '3', 'SERVER', NULL, NULL, NULL, '{"reason": "SPLIT", "weights": {"on": 50, "off": 50}, "attributes": {"plan": "pro"}}');
INSERT INTO public.openfeature_events VALUES ('9f32906aa08022951858000000000008', 'feature', 'user', 'ann', '2026-12-29 04:11:14.994+00', 'by-team', 'on', '{"columns": [3, null]}', false, '3', 'SERVER', NULL, NULL, NULL, '{"unit": "9f2c01aa", "reason": "SPLIT", "weights": {"on": 3, "off": 1}, "attributes": {"plan": "pro"}}');
INSERT INTO public.openfeature_events VALUES ('9f32906aa08022951858000000000009', 'feature', 'user', 'ann', '2026-12-29 04:11:14.995+00', 'missing', 'SdkDefault', '{"a": 1}', true, '', 'SERVER', NULL, NULL, NULL, '{"reason": "ERROR", "attributes": {"plan": "pro"}}');
INSERT INTO public.openfeature_events VALUES ('9f32906aa0802295185800000000000e', 'tracking', 'user', 'cy', '2026-12-29 04:11:15.007+00', '$alias', NULL, NULL, NULL, NULL, NULL, NULL, '{"previousKey": "cookie-7"}', '{"arm": "on", "plan": "pro", "since": "2024-01-02T00:00:00Z", "targetingKey": "cy"}', NULL);
INSERT INTO public.openfeature_events VALUES ('order-''quoted', 'tracking', 'user', '''quoted', '2026-12-29 04:11:15.007+00', 'purchase', NULL, NULL, NULL, NULL, NULL, 2.5, '{"n": [1, "x"], "value": 2.5}', '{"arm": "on", "plan": "pro", "since": "2024-01-02T00:00:00Z", "targetingKey": "''quoted"}', NULL);
INSERT INTO public.openfeature_events VALUES ('order-007', 'tracking', 'user', '007', '2026-12-29 04:11:15.007+00', 'purchase', NULL, NULL, NULL, NULL, NULL, 2.5, '{"n": [1, "x"], "value": 2.5}', '{"arm": "off", "plan": "pro", "since": "2024-01-02T00:00:00Z", "targetingKey": "007"}', NULL);
INSERT INTO public.openfeature_events VALUES ('order-ann', 'tracking', 'user', 'ann', '2026-12-29 04:11:15.007+00', 'purchase', NULL, NULL, NULL, NULL, NULL, 2.5, '{"n": [1, "x"], "value": 2.5}', '{"arm": "on", "plan": "pro", "since": "2024-01-02T00:00:00Z", "targetingKey": "ann"}', NULL);
INSERT INTO public.openfeature_events VALUES ('order-bob', 'tracking', 'user', 'bob', '2026-12-29 04:11:15.007+00', 'purchase', NULL, NULL, NULL, NULL, NULL, 2.5, '{"n": [1, "x"], "value": 2.5}', '{"arm": "on", "plan": "pro", "since": "2024-01-02T00:00:00Z", "targetingKey": "bob"}', NULL);
ALTER TABLE ONLY public.openfeature_events
    ADD CONSTRAINT openfeature_events_pkey PRIMARY KEY (event_id);
