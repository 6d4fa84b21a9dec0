package conformance

import (
	"bytes"
	"image/jpeg"
	"image/png"
)

const page = `<title>Probe</title><div id=box style="width:120px;height:40px;background:#f00"></div>` +
	`<button onclick="this.textContent='Pressed'">Press me</button><input id=field value=old>`

// patience is the time, in milliseconds, that a slow machine gets for a step in the browser.
const patience = 90000

func (p *probe) evaluate(source string, want any) {
	p.call("browser_evaluate", object{"script": source, "timeout": patience}).ok(object{"result": want})
}

// showPage writes a page into the browser, so that no web server is needed.
func (p *probe) showPage() {
	p.evaluate(`(document.documentElement.innerHTML = `+string(encode(page))+`, 1)`, 1)
	p.cleanup(func() { p.evaluate(`(document.documentElement.innerHTML = "", 1)`, 1) })
}

var browserCases = []testCase{
	{"browser_evaluate/returns-json", Base, func(p *probe) {
		p.evaluate(`({n: 6 * 7, list: ["é", true, null]})`, object{"n": 42, "list": list{"é", true, nil}})
		p.evaluate(`null`, nil)
		p.call("browser_evaluate", nil).invalid()
	}},
	{"browser_navigate/refuses-bad-urls", Base, func(p *probe) {
		p.call("browser_navigate", object{"url": "http://"}).refuses(400, "ValueError", "url_invalid")
		p.call("browser_navigate", object{"url": "data:text/html,x"}).refuses(400, "ValueError", "url_invalid")
	}},
	{"browser_navigate/opens-a-page", Base, func(p *probe) {
		if p.PageURL == "" {
			p.skip("no page was named for the browser to open")
		}
		p.call("browser_navigate", object{"url": p.PageURL, "wait_until": "load", "timeout": patience}).
			ok(object{"url": like("^https?://"), "title": text, "status": 200})
	}},
	{"browser_content/gives-html-and-text", Base, func(p *probe) {
		p.showPage()
		p.call("browser_content", nil).ok(object{"content": containing(`<div id="box"`), "url": text, "title": "Probe"})
		p.call("browser_content", object{"type": "text"}).ok(object{"content": like(`^\s*Press me\s*$`)})
	}},
	{"browser_click/presses-a-button", Base, func(p *probe) {
		p.showPage()
		p.call("browser_click", object{"selector": "text=press me", "timeout": patience}).ok(object{"clicked": true, "selector": "text=press me"})
		p.evaluate(`document.querySelector("button").textContent`, "Pressed")
	}},
	{"browser_type/fills-a-field", Base, func(p *probe) {
		p.showPage()
		p.call("browser_type", object{"selector": "xpath=//input", "text": "new é", "clear": true, "delay": 0}).
			ok(object{"typed": true, "selector": "xpath=//input", "text": "new é"})
		p.evaluate(`document.querySelector("#field").value`, "new é")
	}},
	{"browser_screenshot/shows-an-element", Base, func(p *probe) {
		p.showPage()
		got := p.call("browser_screenshot", object{"selector": "#box"}).ok(object{"width": 120, "height": 40})
		data := p.unbase64(got, "image_base64")
		size, err := png.DecodeConfig(bytes.NewReader(data))
		p.check("the PNG", err)
		p.expect("the PNG's size", list{size.Width, size.Height}, list{120, 40})
		picture, err := png.Decode(bytes.NewReader(data))
		p.check("the PNG", err)
		red, green, blue, _ := picture.At(60, 20).RGBA()
		p.expect("the colour in the middle", list{red >> 8, green >> 8, blue >> 8}, list{255, 0, 0})

		got = p.call("browser_screenshot", object{"format": "jpeg", "full_page": false}).ok(object{"width": integer, "height": integer})
		_, err = jpeg.DecodeConfig(bytes.NewReader(p.unbase64(got, "image_base64")))
		p.check("the JPEG", err)
		p.call("browser_screenshot", object{"selector": "#none"}).fails(404, "ValueError")
	}},
	{"browser_pdf/prints-the-page", Base, func(p *probe) {
		p.showPage()
		document := p.unbase64(p.call("browser_pdf", nil).ok(object{"pages": 1}), "pdf_base64")
		if !bytes.HasPrefix(document, []byte("%PDF-")) || !bytes.Contains(document, []byte("%%EOF")) {
			p.fail("pdf_base64 is no whole PDF")
		}
	}},
	{"browser_console/gives-each-message-once", Base, func(p *probe) {
		p.call("browser_console", nil).ok(object{"logs": each(anything)})
		p.evaluate(`(console.log("`+p.id+`"), 1)`, 1)
		p.eventually("the message", func() error {
			return match(object{"logs": some(object{"type": "log", "text": p.id, "timestamp": number})}, p.call("browser_console", nil).ok(object{}))
		})
		p.call("browser_console", nil).ok(object{"logs": each(not(object{"text": p.id}))})
	}},
}
