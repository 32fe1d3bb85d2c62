import { address } from "./api.js";

SwaggerUIBundle({
  url: address("openapi.json"),
  dom_id: "#docs",
  deepLinking: true,
  tryItOutEnabled: true,
  validatorUrl: null, // by default it sends the address to swagger.io
});
